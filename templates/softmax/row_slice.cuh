// One thread's share of a row, with vectorised access.
//
// A row is a body of whole vectors, strided over the thread group, and a fringe: a scalar head and
// tail. The head is peeled so that the body starts at a vector boundary. Odd widths and offset
// views therefore move whole vectors too, and no access falls outside the row.
//
// With Spec::kStrided, a row's elements are apart, and one thread takes them all. Neighbouring rows
// are then adjacent in memory, so a warp's accesses still coalesce.
#pragma once

#include "templates/common/thread_group.cuh"
#include "templates/softmax/chunk.cuh"
#include "templates/softmax/layout.h"
#include "templates/softmax/strided_rows.cuh"

namespace kiln::device {

template <class Spec, class T>
class RowSlice {
  using Group = ThreadGroup<Spec::kThreads, Spec::kThreadsPerRow>;
  static constexpr int kVector = Spec::kVector;
  using Vector = Pack<T, kVector>;

  // The width is an argument, so that nearby ones share a kernel. A thread has at most kSteps
  // vectors.
  static constexpr int kSteps = Spec::kSteps;

  static constexpr bool kPeels = Spec::kPeels;
  static constexpr bool kStoresAligned = Spec::kAlignment == Alignment::kAligned || kPeels;
  static constexpr bool kLoadsAligned = kStoresAligned && Spec::kAlignment != Alignment::kAny;
  static constexpr int kFringeSteps = Spec::kFringeSteps;  // A thread's elements of the fringe.

 public:
  static constexpr int kBatch =
      Spec::kResidence == Residence::kRegisters ? kSteps : min(kSteps, Spec::kUnroll);

  // Starts to load the first `width` elements of `row`. The body follows the alignment of `anchor`,
  // which is the output row if there is one: unaligned loads cost less than unaligned stores.
  // `number` tells apart a kernel's slices in shared memory.
  KILN_DEVICE RowSlice(const T* row, const T* anchor, int width, i64 stride = 1, int number = 0)
      : stride_(Spec::kStrided ? stride : 1), width_(width), number_(number) {
    if constexpr (kPeels) {
      head_ = min(width, static_cast<int>(-reinterpret_cast<u64>(anchor) / sizeof(T) % kVector));
    }
    row_ = row;
    first_ = row + column(0);
    vectors_ = static_cast<int>(static_cast<u32>(width - head_) / kVector);
    if constexpr (Spec::kResidence == Residence::kRegisters) fetch_batch(0, held_);
    if constexpr (Spec::kResidence == Residence::kShared) stage();
#pragma unroll
    for (int step = 0; step < kFringeSteps; ++step) {
      const int column = fringe_column(step);
      fringe_[step] = column < width ? Pack<T, 1>::load(row + column) : Pack<T, 1>::lowest();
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
      await_staged();
      Vector batch[kBatch];
      int first = 0;
      // To ask whether each single element is present would take as long as the work on it.
#pragma unroll 1
      for (; Spec::kStrided && first + kBatch <= vectors_; first += kBatch) {
        fetch_batch(first, batch, /*is_full=*/true);
        visit_batch(first, batch, preview, visit, /*is_full=*/true);
      }
#pragma unroll 1
      for (; first < steps(); first += kBatch) {
        fetch_batch(first, batch);
        visit_batch(first, batch, preview, visit);
      }
    }
    if constexpr (kFringeSteps > 0) preview(Pack<T, 1>::max_of(fringe_));
    for_each_in_fringe(visit);
  }

  // Calls visit(step, chunk, the other's chunk), for a slice with the same anchor and width. The
  // fringe's steps follow kSteps. In registers, the steps are constants.
  template <class Visit>
  KILN_DEVICE void zip(const RowSlice& other, Visit visit) const {
    const auto visit_pairs = [&](int first, const Vector(&ours)[kBatch],
                                 const Vector(&theirs)[kBatch]) {
#pragma unroll
      for (int i = 0; i < kBatch; ++i)
        visit(first + i, chunk_of(first + i, ours[i]), chunk_of(first + i, theirs[i]));
    };
    if constexpr (Spec::kResidence == Residence::kRegisters) {
      visit_pairs(0, held_, other.held_);
    } else {
      await_staged();
#pragma unroll 1
      for (int first = 0; first < steps(); first += kBatch) {
        Vector batches[2][kBatch];
        fetch_batch(first, batches[0]);
        other.fetch_batch(first, batches[1]);
        visit_pairs(first, batches[0], batches[1]);
      }
    }
#pragma unroll
    for (int step = 0; step < kFringeSteps; ++step)
      visit(kSteps + step, fringe(step), other.fringe(step));
  }

  // Any thread's vector, from global memory again.
  KILN_DEVICE Chunk<kVector> reread(int step, int member) const {
    const int vector = step * Group::kSize + member;
    const int column = head_ + vector * kVector;
    return {vector < vectors_, column,
            (vector < vectors_ ? load(row_ + column) : Vector{}).unpack()};
  }

  template <class Visit>
  KILN_DEVICE void for_each_in_fringe(Visit visit) const {
#pragma unroll
    for (int step = 0; step < kFringeSteps; ++step) visit(fringe(step));
  }

  // Groups that share a warp take the same number, whatever their widths.
  KILN_DEVICE int steps() const {
    return Group::kSize < kWarpSize ? kSteps : ceil_div(vectors_, Group::kSize);
  }

  // Brings this thread's part of the row that lies `elements` further on into the L2 cache.
  KILN_DEVICE void prefetch(i64 elements) const {
    constexpr int kThreadsPerSector = max(1, 32 / Vector::kBytes);
#pragma unroll 4
    for (int step = 0; step < kSteps; ++step) {
      if (present(step) && Group::member() % kThreadsPerSector == 0)
        prefetch_line(address(step) + elements);
    }
  }

  // Whether a column of the row is this thread's.
  KILN_DEVICE bool holds(int column) const {
    const u32 vector = static_cast<u32>(column - head_) / kVector;
    const bool is_in_fringe = kFringeSteps > 0 && vector >= static_cast<u32>(vectors_);
    const u32 place = !is_in_fringe    ? vector
                      : column < head_ ? column
                                       : column - vectors_ * kVector;
    return static_cast<int>(place % Group::kSize) == Group::member();
  }

  // Writes the results for the chunk at `column` into the row that was the anchor.
  template <int kCount>
  KILN_DEVICE static void store(T* anchor, int column, const Floats<kCount>& values,
                                i64 stride = 1) {
    const auto pack = Pack<T, kCount>::round(values);
    if constexpr (Spec::kStrided) {
      pack.store(anchor + column * stride);
    } else if constexpr (kStoresAligned) {
      pack.store(anchor + column);
    } else {
      pack.store_anywhere(anchor + column);
    }
  }

 private:
  KILN_DEVICE static int vector_at(int step) { return step * Group::kSize + Group::member(); }
  KILN_DEVICE bool present(int step) const { return vector_at(step) < vectors_; }
  KILN_DEVICE int column(int step) const { return head_ + vector_at(step) * kVector; }

  KILN_DEVICE Chunk<kVector> chunk_of(int step, const Vector& vector, bool is_full = false) const {
    return {is_full || present(step), column(step), vector.unpack()};
  }

  KILN_DEVICE int fringe_column(int step) const {
    return vector_at(step) + (vector_at(step) < head_ ? 0 : vectors_ * kVector);
  }
  KILN_DEVICE Chunk<1> fringe(int step) const {
    return {fringe_column(step) < width_, fringe_column(step), fringe_[step].unpack()};
  }

  KILN_DEVICE Vector* slot(int step) const {
    return static_cast<Vector*>(dynamic_shared()) + (number_ * kSteps + step) * Spec::kThreads +
           thread_index();
  }

  // Written so that the step becomes a constant offset in the instruction.
  KILN_DEVICE const T* address(int step) const {
    return first_ + (Spec::kStrided ? step * stride_ : step * (Group::kSize * kVector));
  }

  KILN_DEVICE static Vector load(const T* address) {
    return kLoadsAligned ? Vector::load(address) : Vector::load_anywhere(address);
  }

  // A thread reads only the slots that it filled itself, so this needs no barrier.
  KILN_DEVICE static void await_staged() {
    if constexpr (Spec::kResidence == Residence::kShared) wait_for_copies();
  }

  KILN_DEVICE void stage() const {
    if constexpr (Spec::kStrided) {
      if (stage_across_rows(slot(0), Spec::kThreads, first_, stride_, vectors_)) return;
    }
#pragma unroll(Spec::kStrided ? 16 : 1)
    for (int step = 0; step < kSteps; ++step) {
      if (!present(step)) continue;
      if constexpr (kLoadsAligned && Vector::kBytes == kWidestAccess) {
        copy_async(slot(step), address(step));
      } else {
        *slot(step) = load(address(step));
      }
    }
  }

  KILN_DEVICE void fetch_batch(int first, Vector (&batch)[kBatch], bool is_full = false) const {
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      batch[i] = Vector::lowest();
      if (!is_full && !present(first + i)) continue;
      batch[i] =
          Spec::kResidence == Residence::kShared ? *slot(first + i) : load(address(first + i));
    }
  }

  template <class Preview, class Visit>
  KILN_DEVICE void visit_batch(int first, const Vector (&batch)[kBatch], Preview& preview,
                               Visit& visit, bool is_full = false) const {
    preview(Vector::max_of(batch));
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      if (!is_full && kSteps % kBatch != 0 && first + i >= kSteps) break;
      visit(chunk_of(first + i, batch[i], is_full));
    }
  }

  const T* row_;
  const T* first_;  // This thread's first vector.
  i64 stride_;
  int width_;
  int number_;
  int head_ = 0;
  int vectors_;
  Vector held_[kBatch];
  Pack<T, 1> fringe_[kFringeSteps > 0 ? kFringeSteps : 1];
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
