// One thread's share of a row, with vectorised access.
//
// A row is a body of whole vectors, strided over the thread group, and a fringe: a scalar head and
// tail. The head is peeled so that the body starts at a vector boundary. Odd widths and offset
// views therefore move whole vectors too, and no access falls outside the row.
#pragma once

#include "templates/common/pack.cuh"
#include "templates/common/thread_group.cuh"
#include "templates/softmax/layout.h"

namespace kiln::device {

// Consecutive elements of a row. An absent chunk lies past the row's end and holds -inf; it is
// visited so that a visitor can use the whole warp, and need not branch.
template <int kSize>
struct Chunk {
  static constexpr int kCount = kSize;
  bool present;
  int column;
  Floats<kCount> values;
};

template <class Spec, class T>
class RowSlice {
  using Group = ThreadGroup<Spec::kThreads, Spec::kThreadsPerRow>;
  static constexpr int kVector = Spec::kVector;
  using Vector = Pack<T, kVector>;

  static constexpr int kSteps = max(1, ceil_div(Spec::kColumns / kVector, Group::kSize));
  static constexpr int kBatch =
      Spec::kResidence == Residence::kRegisters ? kSteps : min(kSteps, Spec::kUnroll);

  // Peeling moves the body with the row's address, and so changes the order of sums.
  static constexpr bool kPeels = Spec::kAlignment != Alignment::kAligned && !Spec::kBatchInvariant;
  static constexpr bool kStoresAligned = Spec::kAlignment == Alignment::kAligned || kPeels;
  static constexpr bool kLoadsAligned = kStoresAligned && Spec::kAlignment != Alignment::kAny;
  static constexpr bool kHasFringe = kVector > 1 &&
                                     (kPeels || Spec::kPadded || Spec::kColumns % kVector != 0);
  static_assert(!kHasFringe || Group::kSize >= 2 * kVector, "one fringe element a thread");

 public:
  // Starts to load the first `width` elements of `row`. The body follows the alignment of `anchor`,
  // which is the output row if there is one: unaligned loads cost less than unaligned stores.
  KILN_DEVICE RowSlice(const T* row, const T* anchor, int width) {
    if constexpr (kPeels) {
      head_ = min(width, static_cast<int>(-reinterpret_cast<u64>(anchor) / sizeof(T) % kVector));
    }
    first_ = row + column(0);
    vectors_ = static_cast<int>(static_cast<u32>(width - head_) / kVector);
    if constexpr (Spec::kResidence == Residence::kRegisters) fetch_batch(0, held_);
    if constexpr (Spec::kResidence == Residence::kShared) stage();
    if constexpr (kHasFringe) {
      const int member = Group::member();
      fringe_column_ = member < head_ ? member : member + vectors_ * kVector;
      has_fringe_ = fringe_column_ < width;
      if (has_fringe_) fringe_ = Pack<T, 1>::load(row + fringe_column_);
    }
  }

  // Calls visit(chunk) for each of this thread's chunks, equally often on every thread of the
  // group.
  template <class Visit>
  KILN_DEVICE void for_each(Visit visit) const {
    for_each([](float) {}, visit);
  }

  // The same, in batches, with preview(the batch's maximum) before each. As that needs the whole
  // batch, the compiler cannot sink each load to its use, and the loads stay in flight together.
  template <class Preview, class Visit>
  KILN_DEVICE void for_each(Preview preview, Visit visit) const {
    if constexpr (Spec::kResidence == Residence::kRegisters) {
      visit_batch(0, held_, preview, visit);
    } else {
      // A thread reads only the slots that it filled itself, so this needs no barrier.
      if constexpr (Spec::kResidence == Residence::kShared) wait_for_copies();
      // Groups that share a warp take the same number of steps, whatever their widths.
      const int steps = Group::kSize < kWarpSize ? kSteps : ceil_div(vectors_, Group::kSize);
#pragma unroll 1
      for (int first = 0; first < steps; first += kBatch) {
        Vector batch[kBatch];
        fetch_batch(first, batch);
        visit_batch(first, batch, preview, visit);
      }
    }
    if constexpr (kHasFringe) {
      const Chunk<1> chunk{has_fringe_, fringe_column_, fringe_.unpack()};
      preview(chunk.values[0]);
      visit(chunk);
    }
  }

  // Whether a column of the row is this thread's.
  KILN_DEVICE bool holds(int column) const {
    const u32 vector = static_cast<u32>(column - head_) / kVector;
    if (kHasFringe && vector >= static_cast<u32>(vectors_)) return column == fringe_column_;
    return static_cast<int>(vector % Group::kSize) == Group::member();
  }

  // Writes the results for the chunk at `column` into the row that was the anchor.
  template <int kCount>
  KILN_DEVICE static void store(T* anchor, int column, const Floats<kCount>& values) {
    const auto pack = Pack<T, kCount>::round(values);
    if constexpr (kStoresAligned) {
      pack.store(anchor + column);
    } else {
      pack.store_anywhere(anchor + column);
    }
  }

 private:
  KILN_DEVICE static int vector_at(int step) { return step * Group::kSize + Group::member(); }
  KILN_DEVICE bool present(int step) const { return vector_at(step) < vectors_; }
  KILN_DEVICE int column(int step) const { return head_ + vector_at(step) * kVector; }

  KILN_DEVICE static Vector* slot(int step) {
    return static_cast<Vector*>(dynamic_shared()) + step * Spec::kThreads + thread_index();
  }

  // Written so that the step becomes a constant offset in the instruction.
  KILN_DEVICE const T* address(int step) const { return first_ + step * (Group::kSize * kVector); }

  KILN_DEVICE Vector load(int step) const {
    return kLoadsAligned ? Vector::load(address(step)) : Vector::load_anywhere(address(step));
  }

  KILN_DEVICE void stage() const {
#pragma unroll 1
    for (int step = 0; step < kSteps; ++step) {
      if (!present(step)) continue;
      if constexpr (kLoadsAligned && Vector::kBytes == kWidestAccess) {
        copy_async(slot(step), address(step));
      } else {
        *slot(step) = load(step);
      }
    }
  }

  KILN_DEVICE void fetch_batch(int first, Vector (&batch)[kBatch]) const {
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      batch[i] = Vector::lowest();
      if (!present(first + i)) continue;
      batch[i] = Spec::kResidence == Residence::kShared ? *slot(first + i) : load(first + i);
    }
  }

  template <class Preview, class Visit>
  KILN_DEVICE void visit_batch(int first, const Vector (&batch)[kBatch], Preview& preview,
                               Visit& visit) const {
    preview(Vector::max_of(batch));
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      if (kSteps % kBatch != 0 && first + i >= kSteps) break;
      visit(Chunk<kVector>{present(first + i), column(first + i), batch[i].unpack()});
    }
  }

  const T* first_;  // This thread's first vector.
  int head_ = 0;
  int vectors_;
  Vector held_[kBatch];
  bool has_fringe_ = false;
  int fringe_column_ = 0;
  Pack<T, 1> fringe_ = Pack<T, 1>::lowest();
};

// The group zeroes `count` elements from any address.
template <class ThreadGroup, class T>
KILN_DEVICE void fill_with_zeros(T* start, int count) {
  constexpr int kVector = kWidestAccess / sizeof(T);
  const int head =
      min(count, static_cast<int>(-reinterpret_cast<u64>(start) / sizeof(T) % kVector));
  const int body = (count - head) / kVector * kVector;
#pragma unroll 1
  for (int i = ThreadGroup::member() * kVector; i < body; i += ThreadGroup::kSize * kVector) {
    Pack<T, kVector>{}.store(start + head + i);
  }
#pragma unroll 1
  for (int i = ThreadGroup::member(); i < count - body; i += ThreadGroup::kSize) {
    Pack<T, 1>{}.store(start + (i < head ? i : i + body));
  }
}

}  // namespace kiln::device
