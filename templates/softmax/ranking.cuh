// Argmax and top-k over a row. Ties go to the lowest column.
#pragma once

#include "templates/common/thread_group.cuh"
#include "templates/softmax/row_slice.cuh"

namespace kiln::device {

// A value and its column, packed into a sort key that is larger the better it ranks. The default
// key is empty, and ranks last.
struct Ranked {
  u64 key = 0;

  KILN_DEVICE static Ranked of(float value, int column) {
    const u32 bits = bits_of(value + 0.0F);  // The addition turns -0 into +0.
    const u32 ordered = (bits & kSign) != 0 ? ~bits : bits | kSign;
    return {u64{ordered} << 32 | ~static_cast<u32>(column)};
  }

  // NaNs are passed over.
  template <int kCount>
  KILN_DEVICE static Ranked best_of(const Chunk<kCount>& chunk) {
    const float max = chunk.values.max();
    int position = -1;
#pragma unroll
    for (int i = kCount - 1; i >= 0; --i) position = chunk.values[i] == max ? i : position;
    return chunk.present && position >= 0 ? of(max, chunk.column + position) : Ranked{};
  }

  // The empty key has column -1 and value NaN.
  KILN_DEVICE int column() const { return static_cast<int>(~static_cast<u32>(key)); }
  KILN_DEVICE float value() const {
    const auto ordered = static_cast<u32>(key >> 32);
    return float_from_bits((ordered & kSign) != 0 ? ordered ^ kSign : ~ordered);
  }

  // The same element in a row that has `columns` more before it.
  KILN_DEVICE Ranked moved_by(int columns) const { return {key == 0 ? 0 : key - columns}; }

  KILN_DEVICE bool operator<(const Ranked& other) const { return key < other.key; }

  static constexpr u32 kSign = 0x80000000U;
};

// The k best elements of a stream, for k up to a warp; top_k.cuh is faster on a row in memory. Each
// warp keeps a sorted list with the best in lane 0, and soon rejects nearly every chunk with one
// vote. All lanes make every call together.
template <class ThreadGroup>
class TopK {
 public:
  KILN_DEVICE explicit TopK(int k) : k_(k) {}

  template <int kCount>
  KILN_DEVICE void add(Chunk<kCount> chunk) {
    if (ballot(chunk.present && !(chunk.values.max() < last_.value())) == 0) return;
    while (true) {
      const Ranked best = Ranked::best_of(chunk);
      if (!offer(best)) return;
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        if (chunk.column + i == best.column()) chunk.values[i] = not_a_number();
      }
    }
  }

  // Inserts each lane's candidate if it is among the k best so far. Returns whether any was.
  KILN_DEVICE bool offer(Ranked candidate) {
    u32 waiting = ballot(last_ < candidate);
    if (waiting == 0) return false;
    do {
      const Ranked entering = shuffle(candidate, lowest_bit(waiting));
      const Ranked ahead = shuffle(mine_, max(lane_index() - 1, 0));
      if (mine_ < entering) mine_ = lane_index() == 0 ? entering : min(ahead, entering);
      last_ = shuffle(mine_, k_ - 1);
      waiting &= (waiting - 1) & ballot(last_ < candidate);
    } while (waiting != 0);
    return true;
  }

  // Merges the warps' lists. Call it after a GroupReduction, which ensures that all the group's
  // blocks are running. Member i < k gets the i-th best of the row.
  KILN_DEVICE Ranked finish() {
    static_assert(ThreadGroup::kSize >= kWarpSize);
    if constexpr (ThreadGroup::kWarpsPerBlock > 1) {
      Ranked* lists = static_shared<Ranked, ThreadGroup::kWarpsPerBlock * kWarpSize, WarpLists>();
      lists[thread_index()] = mine_;
      sync_block();  // Every warp has written its list.
      if (warp_index() == 0) merge_others(lists, ThreadGroup::kWarpsPerBlock);
    }
    if constexpr (ThreadGroup::kBlocks > 1) {
      Ranked* lists = static_shared<Ranked, ThreadGroup::kBlocks * kWarpSize, BlockLists>();
      if (warp_index() == 0)
        *in_block(lists + ThreadGroup::block_rank() * kWarpSize + lane_index(), 0) = mine_;
      cluster_arrive();
      cluster_wait();  // Every block has written its list into the first.
      if (ThreadGroup::member() < kWarpSize) merge_others(lists, ThreadGroup::kBlocks);
    }
    return mine_;
  }

 private:
  struct WarpLists;
  struct BlockLists;

  // Bitonic merge. The elementwise maximum of one list and the other reversed is the best 32 of the
  // two, in bitonic order, which five exchanges sort.
  KILN_DEVICE void merge_others(const Ranked* lists, int count) {
#pragma unroll 1
    for (int list = 1; list < count; ++list) {
      mine_ = max(mine_, lists[(list + 1) * kWarpSize - 1 - lane_index()]);
#pragma unroll
      for (int mask = kWarpSize / 2; mask > 0; mask /= 2) {
        const Ranked other = shuffle_xor(mine_, mask);
        mine_ = (lane_index() & mask) == 0 ? max(mine_, other) : min(mine_, other);
      }
    }
  }

  int k_;
  Ranked mine_;
  Ranked last_;  // The k-th best so far.
};

}  // namespace kiln::device
