// The k best elements of a row, selected by a threshold.
//
// The row's one pass only notes each thread's largest element. The k-th largest of those is a lower
// bound on the k-th best of the row, so the slices of just k threads are read again, and what
// reaches it is listed. Sorting that short list gives the result. Ties go to the lowest column.
#pragma once

#include "templates/softmax/ranking.cuh"

namespace kiln::device {

// All of a group's threads make every call together.
template <class ThreadGroup>
class RowTopK {
 public:
  KILN_DEVICE explicit RowTopK(int k) : k_(k) {}

  // The largest of some of this thread's elements.
  KILN_DEVICE void note(float max) { max_ = fmax(max_, max); }

  // Calls visit(place, entry) once for each place, on some thread. Call it after a GroupReduction,
  // which ensures that all the group's blocks are running, and before the row is overwritten.
  template <class Slice, class Visit>
  KILN_DEVICE void finish(const Slice& slice, Visit visit) const {
    static_assert(ThreadGroup::kSize >= kWarpSize);
    select_in_block(slice);
    if constexpr (ThreadGroup::kBlocks > 1) merge_blocks();
    for (int place = ThreadGroup::member(); place < k_ && ThreadGroup::block_rank() == 0;
         place += kMembers)
      visit(place, list().entries[place]);
  }

 private:
  static constexpr int kMembers = ThreadGroup::kWarpsPerBlock * kWarpSize;  // In one block.
  static constexpr int kCapacity = (ThreadGroup::kPerBlock > 1 ? 2 : 4) * kMaxTopK;
  static_assert(kMembers <= kCapacity);

  struct List {
    Ranked entries[kCapacity];
    u32 offered;
    u16 reaching[kMembers];  // The threads whose maximum reaches the threshold.
    u32 reached;
  };

  KILN_DEVICE static List& list() {
    return static_shared<List, ThreadGroup::kPerBlock>()[thread_index() / kMembers];
  }
  KILN_DEVICE static int member() { return thread_index() % kMembers; }
  KILN_DEVICE static void sync() { kMembers > kWarpSize ? sync_block() : sync_warp(); }

  template <class Slice>
  KILN_DEVICE void select_in_block(const Slice& slice) const {
    list().entries[member()] = max_ == max_ ? Ranked::of(max_, kLastColumn) : Ranked{};
    Ranked threshold = sort(kMembers);
    // If the list overflows, its own k-th best is a higher threshold to try again with.
    for (u32 offered = kCapacity + 1; offered > kCapacity;) {
      if (member() == 0) list().offered = list().reached = 0;
      sync();
      if (!(max_ < threshold.value())) list().reaching[count_relaxed(&list().reached)] = member();
      sync();
      offer(slice, threshold);
      sync();
      offered = list().offered;
      threshold = sort(static_cast<int>(min<u32>(offered, kCapacity)));
    }
  }

  // NaNs are passed over.
  template <class Slice>
  KILN_DEVICE static void offer(const Slice& slice, Ranked threshold) {
    const int count = static_cast<int>(list().reached);
    slice.template share_out<kMembers>(
        list().reaching, count, [&]<int kCount>(const Chunk<kCount>& chunk) {
          if (!chunk.present || chunk.values.max() < threshold.value()) return;
#pragma unroll
          for (int i = 0; i < kCount; ++i) {
            const Ranked entry = Ranked::of(chunk.values[i], chunk.column + i);
            if (chunk.values[i] != chunk.values[i] || entry < threshold) continue;
            const u32 place = count_relaxed(&list().offered);
            if (place < kCapacity) list().entries[place] = entry;
          }
        });
  }

  // Bitonic sort of the first `count` entries, best first, with empty ones after them up to the
  // k-th. Returns that one.
  KILN_DEVICE Ranked sort(int count) const {
    Ranked* const entries = list().entries;
    const int size = 1 << (32 - leading_zeros(max(count, 2) - 1));
    for (int i = count + member(); i < max(size, k_); i += kMembers) entries[i] = {};
    sync();
#pragma unroll 1
    for (int run = 2; run <= size; run *= 2) {
#pragma unroll 1
      for (int gap = run / 2; gap > 0; gap /= 2) {
#pragma unroll 1
        for (int pair = member(); pair < size / 2; pair += kMembers) {
          const int low = 2 * pair - (pair & (gap - 1));
          const Ranked a = entries[low];
          const Ranked b = entries[low + gap];
          if ((a < b) == ((low & run) == 0)) entries[low] = b, entries[low + gap] = a;
        }
        sync();
      }
    }
    const Ranked last = entries[k_ - 1];
    sync();  // The list may be refilled.
    return last;
  }

  // The first block adds the others' lists to its own, as many at a time as fit.
  KILN_DEVICE void merge_blocks() const {
    cluster_arrive();
    cluster_wait();  // Every block has its list.
    const int at_once = kCapacity / k_ - 1;
#pragma unroll 1
    for (int rank = 1; rank < ThreadGroup::kBlocks && ThreadGroup::block_rank() == 0;
         rank += at_once) {
      const int count = min(at_once, ThreadGroup::kBlocks - rank) * k_;
      for (int i = member(); i < count; i += kMembers)
        list().entries[k_ + i] = *in_block(list().entries + i % k_, rank + i / k_);
      sort(k_ + count);
    }
    cluster_arrive();
    cluster_wait();  // No block exits while its list may be read.
  }

  static constexpr int kLastColumn = 0x7fffffff;  // Every element with the value ranks above it.

  int k_;
  float max_ = not_a_number();
};

}  // namespace kiln::device
