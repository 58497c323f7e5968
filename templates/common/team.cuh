// A team is the threads that share one piece of work: part of a warp, a block, or several blocks.
#pragma once

#include "templates/common/lanes.cuh"

namespace kiln::device {

// Teams of kSize threads, in blocks of kThreads. A team is at most a warp, or else whole blocks.
template <int kThreads, int kTeamSize>
struct Team {
  static constexpr int kSize = kTeamSize;
  static constexpr int kBlocks = ceil_div(kSize, kThreads);
  static constexpr int kWarpsPerBlock = ceil_div(lesser(kSize, kThreads), kWarpSize);
  static constexpr int kPerBlock = ceil_div(kThreads, kSize);
  static_assert(kSize <= kWarpSize ? kWarpSize % kSize == 0 : kSize % kThreads == 0);

  // Which of the grid's teams this thread is in.
  KILN_DEVICE static u32 index() {
    if constexpr (kPerBlock > 1) {
      return block_index() * kPerBlock + static_cast<u32>(thread_index()) / kSize;
    } else {
      return block_index() / kBlocks;
    }
  }

  KILN_DEVICE static int block_rank() { return static_cast<int>(block_index() % kBlocks); }

  KILN_DEVICE static int member() {
    if constexpr (kPerBlock > 1) {
      return static_cast<int>(static_cast<u32>(thread_index()) % kSize);
    } else {
      return block_rank() * kThreads + thread_index();
    }
  }
};

// Merges one Partial from each member of a team, in a fixed order, and gives all of them the
// result. Several blocks must be one cluster. Partial has `template <int kLanes> merge_lanes()`.
//
// Construct it at the top of the kernel and finish it once, on every thread.
template <class Team, class Partial>
class TeamReduction {
 public:
  // Says that this block has started. By the time its peers ask, nobody has to wait.
  KILN_DEVICE TeamReduction() {
    if constexpr (Team::kBlocks > 1) cluster_arrive_relaxed();
  }

  // Also a barrier: what any member read before it may be overwritten after it.
  KILN_DEVICE Partial finish(Partial partial) const {
    partial.template merge_lanes<lesser(Team::kSize, kWarpSize)>();
    if constexpr (Team::kWarpsPerBlock > 1) {
      partial = merge_warps(partial);
    } else {
      sync_warp();
    }
    if constexpr (Team::kBlocks > 1) partial = merge_blocks(partial);
    return partial;
  }

 private:
  struct WarpSlots;
  struct BlockSlots;

  template <int kCount>
  KILN_DEVICE static Partial merge_slots(const Partial* slots) {
    Partial partial = slots[lane_index() % kCount];
    partial.template merge_lanes<kCount>();
    return partial;
  }

  KILN_DEVICE static Partial merge_warps(const Partial& partial) {
    Partial* slots = static_shared<Partial, Team::kWarpsPerBlock, WarpSlots>();
    if (lane_index() == 0) slots[warp_index()] = partial;
    sync_block();  // Every warp has written its slot.
    return merge_slots<Team::kWarpsPerBlock>(slots);
  }

  // Each block pushes to all the others. Nobody reads remote memory, so a block may exit as soon
  // as it is past the barrier.
  KILN_DEVICE static Partial merge_blocks(const Partial& partial) {
    Partial* slots = static_shared<Partial, Team::kBlocks, BlockSlots>();
    cluster_wait();  // Every block has started, so its shared memory exists.
    if (thread_index() < Team::kBlocks) {
      *in_block(slots + Team::block_rank(), thread_index()) = partial;
    }
    cluster_arrive();
    cluster_wait();  // Every block has written its slot here.
    return merge_slots<Team::kBlocks>(slots);
  }
};

}  // namespace kiln::device
