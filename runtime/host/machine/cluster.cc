#include "runtime/host/machine/cluster.h"

#include <fmt/format.h>

#include <algorithm>

#include "runtime/support/error.h"

namespace kiln::runtime::host {

using device::kWarpSize;

Cluster::Cluster(const Launch& launch)
    : launch(launch),
      blocks(launch.cluster_blocks),
      warps(blocks.size() * ((launch.block_threads + kWarpSize - 1) / kWarpSize)),
      threads(blocks.size() * launch.block_threads),
      shared(launch.cluster_blocks, launch.dynamic_shared_bytes) {
  Thread* thread = threads.data();
  Warp* warp = warps.data();
  for (int rank = 0; rank < launch.cluster_blocks; ++rank) {
    blocks[rank].rank = rank;
    for (int first = 0; first < launch.block_threads; first += kWarpSize, ++warp) {
      const int end = std::min(first + kWarpSize, launch.block_threads);
      warp->lanes = {thread, thread + (end - first)};
      for (int index = first; index < end; ++index, ++thread) {
        thread->identity = {index, 0, shared.dynamic_array(rank)};
        thread->block = &blocks[rank];
        thread->warp = warp;
      }
    }
  }
}

void Cluster::reset(std::uint32_t index) {
  barrier = Barrier(static_cast<int>(threads.size()));
  shared.poison();
  races.clear();
  for (Block& block : blocks) {
    block.index = index * launch.cluster_blocks + block.rank;
    block.meeting = {Barrier(launch.block_threads)};
  }
  for (Warp& warp : warps) warp.meeting = {Barrier(static_cast<int>(warp.lanes.size()))};
  for (Thread& thread : threads) {
    thread.identity.block = thread.block->index;
    thread.wait = {};
    thread.has_exited = false;
    thread.cluster_waits = 0;
    thread.cluster_arrival.reset();
    for (DeferredQueue& queue : thread.queues) queue.clear();
  }
}

void Cluster::fail(const Thread& thread, std::string_view cause) const {
  throw Error(KILN_DEVICE_ERROR, fmt::format("kernel {}, block {}, thread {}: {}", launch.name,
                                             thread.block->index, thread.identity.thread, cause));
}

void Cluster::fail(const Block& block, std::string_view cause) const {
  throw Error(KILN_DEVICE_ERROR,
              fmt::format("kernel {}, block {}: {}", launch.name, block.index, cause));
}

}  // namespace kiln::runtime::host
