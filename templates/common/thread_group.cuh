// A thread group is the threads that share one piece of work, such as a row: part of a warp, a
// block, or several blocks. This file has its indices and its all-reduce.
#pragma once

#include "templates/common/lanes.cuh"

namespace kiln::device {

// Groups of kSize threads, in blocks of kThreads. A group is at most a warp, or else whole blocks.
template <int kThreads, int kGroupSize>
struct ThreadGroup {
  static constexpr int kSize = kGroupSize;
  static constexpr int kBlocks = ceil_div(kSize, kThreads);
  static constexpr int kWarpsPerBlock = ceil_div(min(kSize, kThreads), kWarpSize);
  static constexpr int kPerBlock = ceil_div(kThreads, kSize);
  static constexpr int kLocalSize = min(kSize, kThreads);  // Its threads in one block.
  static_assert(kSize <= kWarpSize ? kWarpSize % kSize == 0 : kSize % kThreads == 0);

  // Which of the grid's groups this thread is in.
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

  KILN_DEVICE static int local_member() { return static_cast<u32>(thread_index()) % kLocalSize; }
  KILN_DEVICE static void sync_locally() { kLocalSize > kWarpSize ? sync_block() : sync_warp(); }

  // One T in shared memory for the group's threads in this block.
  template <class T>
  KILN_DEVICE static T& local() {
    return static_shared<T, kPerBlock>()[static_cast<u32>(thread_index()) / kLocalSize];
  }
};

// All-reduce of one Partial from each member of a group, in a fixed order: over lanes by shuffles,
// over warps through shared memory, and over blocks through distributed shared memory. A group of
// several blocks must be one cluster. Partial has `template <int kLanes> merge_lanes()`.
//
// Construct it at the top of the kernel, and finish it on every thread: once, or with kRepeats for
// rounds 0, 1, 2 and so on. Rounds alternate between two sets of buffers, as a thread may be one
// round ahead of another.
template <class ThreadGroup, class Partial, bool kRepeats = false>
class GroupReduction {
 public:
  // Sets up this block's mailbox and arrives at the cluster barrier early, so that the wait in
  // finish() does not stall.
  KILN_DEVICE GroupReduction() {
    if constexpr (ThreadGroup::kBlocks > 1) {
      for (int set = 0; thread_index() == 0 && set < kSets; ++set) {
        barrier_init(&mailbox(set).filled, 1);
        barrier_arrive_expecting(&mailbox(set).filled, sizeof(Mailbox::slots));
      }
      cluster_arrive_relaxed();
    }
  }

  // Also a barrier: after it, memory may be overwritten if every load from it was consumed before
  // it.
  KILN_DEVICE Partial finish(Partial partial, u32 round = 0) const {
    partial.template merge_lanes<min(ThreadGroup::kSize, kWarpSize)>();
    if constexpr (ThreadGroup::kWarpsPerBlock > 1) {
      partial = merge_warps(partial, round);
    } else {
      sync_warp();
    }
    if constexpr (ThreadGroup::kBlocks > 1) partial = merge_blocks(partial, round);
    return partial;
  }

 private:
  static constexpr int kSets = kRepeats ? 2 : 1;
  static constexpr int kChunks = ceil_div(sizeof(Partial), kWidestAccess);

  union alignas(kWidestAccess) Slot {
    Partial partial;
    Bits<kWidestAccess> chunks[kChunks];
  };

  struct Mailbox {
    Slot slots[ThreadGroup::kBlocks];
    Barrier filled;
  };

  KILN_DEVICE static Mailbox& mailbox(u32 round) {
    return static_shared<Mailbox, kSets>()[round % kSets];
  }

  template <int kCount>
  KILN_DEVICE static Partial merge_slots(const Slot* slots) {
    Partial partial = slots[lane_index() % kCount].partial;
    partial.template merge_lanes<kCount>();
    return partial;
  }

  KILN_DEVICE static Partial merge_warps(const Partial& partial, u32 round) {
    constexpr int kWarps = ThreadGroup::kWarpsPerBlock;
    Slot* slots = static_shared<Slot, kSets * kWarps>() + round % kSets * kWarps;
    if (lane_index() == 0) slots[warp_index()].partial = partial;
    sync_block();  // Every warp has written its slot.
    return merge_slots<kWarps>(slots);
  }

  // Each block pushes its partial to all blocks with st.async, which is cheaper than a cluster
  // barrier and its fences. Nobody reads remote memory, so a block may exit as soon as its own
  // mailbox is full.
  KILN_DEVICE static Partial merge_blocks(const Partial& partial, u32 round) {
    Mailbox& box = mailbox(round);
    if (round == 0) cluster_wait();  // Every block has set up its mailbox.
    if (thread_index() < ThreadGroup::kBlocks) {
      const Slot mine{partial};
#pragma unroll
      for (int i = 0; i < kChunks; ++i) {
        send_to_block(&box.slots[ThreadGroup::block_rank()].chunks[i], mine.chunks[i], &box.filled,
                      thread_index());
      }
    }
    barrier_wait(&box.filled, round / kSets % 2);
    if (kRepeats && thread_index() == 0) barrier_arrive_expecting(&box.filled, sizeof box.slots);
    return merge_slots<ThreadGroup::kBlocks>(box.slots);
  }
};

}  // namespace kiln::device
