// The k best elements of a row, selected by a threshold.
//
// The row's strips (strips.cuh) are dealt into at least 2k heaps. The k-th largest of the heaps'
// maxima is a lower bound on the k-th best of the row, so little more than k strips are read, and
// what reaches it is listed. Sorting that short list gives the result. Ties go to the lowest
// column.
#pragma once

#include "templates/softmax/layout.h"
#include "templates/softmax/ranking.cuh"
#include "templates/softmax/strips.cuh"

namespace kiln::device {

// All of a group's threads construct it together. If it has several blocks, each gives its own
// strips, and a GroupReduction must have shown that they are all running.
template <class ThreadGroup>
class TopK {
 public:
  // It passes over NaN, and whatever ranks below `floor`.
  template <class Strips>
  KILN_DEVICE TopK(int k, const Strips& strips, Ranked floor = {}) : k_(k) {
    static_assert(ThreadGroup::kSize >= kWarpSize);
    Ranked threshold = max(floor, bound(strips));
    // If the list overflows, its own k-th best is a higher threshold to try again with.
    for (u32 offered = kCapacity + 1; offered > kCapacity;) {
      if (member() == 0) list().offered = 0;
      ThreadGroup::sync_locally();
      search_strips<ThreadGroup>(strips, threshold.value(),
                                 [&](const auto& chunk) { offer(chunk, threshold); });
      offered = list().offered;
      threshold = sort(static_cast<int>(min<u32>(offered, kCapacity)));
    }
    if constexpr (ThreadGroup::kBlocks > 1) merge_blocks();
  }

  // In the group's first block. It is empty if the row has too few elements.
  KILN_DEVICE const Ranked& operator[](int place) const { return list().entries[place]; }

  // Calls visit(place, entry) once for each place, on some thread.
  template <class Visit>
  KILN_DEVICE void for_each(Visit visit) const {
    for (int place = member(); place < k_ && ThreadGroup::block_rank() == 0; place += kMembers)
      visit(place, list().entries[place]);
  }

 private:
  static constexpr int kMembers = ThreadGroup::kLocalSize;
  static constexpr int kCapacity = (ThreadGroup::kPerBlock > 1 ? 2 : 4) * kMaxTopK;

  struct List {
    Ranked entries[kCapacity];
    u32 offered;
  };

  KILN_DEVICE static List& list() { return ThreadGroup::template local<List>(); }
  KILN_DEVICE static int member() { return ThreadGroup::local_member(); }

  template <class Strips>
  KILN_DEVICE Ranked bound(const Strips& strips) const {
    const int heaps = min(2 * k_, strips.count());
#pragma unroll 1
    for (int heap = member(); heap < heaps; heap += kMembers) {
      float top = not_a_number();
#pragma unroll 4
      for (int strip = heap; strip < strips.count(); strip += heaps)
        top = fmax(top, strips.max(strip));
      list().entries[heap] = top == top ? Ranked::lowest_with(top) : Ranked{};
    }
    return sort(heaps);
  }

  template <int kCount>
  KILN_DEVICE static void offer(const Chunk<kCount>& chunk, Ranked threshold) {
    for_each_reaching(chunk, threshold, [](Ranked entry) {
      const u32 place = count_relaxed(&list().offered);
      if (place < kCapacity) list().entries[place] = entry;
    });
  }

  KILN_DEVICE static int power_of_two_from(int count) {
    return 1 << (32 - leading_zeros(max(count, 2) - 1));
  }

  // Sorts the first `count` entries, best first, with empty ones after them up to the k-th. Returns
  // that one.
  KILN_DEVICE Ranked sort(int count) const {
    const bool is_short = count <= min(kMembers, 128);
    const int size = is_short ? count : power_of_two_from(count);
    for (int i = count + member(); i < max(size, k_); i += kMembers) list().entries[i] = {};
    ThreadGroup::sync_locally();
    is_short ? sort_by_counting(size) : sort_bitonic(size);
    const Ranked last = list().entries[k_ - 1];
    ThreadGroup::sync_locally();  // The list may be refilled.
    return last;
  }

  KILN_DEVICE static void sort_by_counting(int size) {
    Ranked* const entries = list().entries;
    const bool has_entry = member() < size;
    const Ranked own = has_entry ? entries[member()] : Ranked{};
    int place = 0;
#pragma unroll 8
    for (int i = 0; has_entry && i < size; ++i) place += own.key < entries[i].key + (i < member());
    ThreadGroup::sync_locally();  // All have read them.
    if (has_entry) entries[place] = own;
    ThreadGroup::sync_locally();
  }

  KILN_DEVICE static void sort_bitonic(int size) {
    Ranked* const entries = list().entries;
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
        ThreadGroup::sync_locally();
      }
    }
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

  int k_;
};

}  // namespace kiln::device
