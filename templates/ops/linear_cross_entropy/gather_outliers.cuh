// Gradient filtering: permutes the classes so that outliers share a few mask blocks, rather than
// each keeping one alive.
//
// An outlier is a row's target, or the only class in a row of a tile that can be over the
// threshold. A strip is a column of mask blocks, and is sparse if only outliers keep any of them.
// Among the unlikely classes most strips are sparse, and their scattered blocks would take longer
// than all the rest. So the first few sparse strips are kept whole and swap their other classes for
// the outliers of the remaining ones, which are then dropped whole.
//
// One block. Each thread counts a run of strips, a prefix sum pairs up the columns, and all swap.
#pragma once

#include "templates/gemm/block_mask.cuh"
#include "templates/ops/linear_cross_entropy/slot.cuh"

namespace kiln::device {

template <class Spec>
class GatherOutliers {
 public:
  using Arguments = LinearArguments;

  KILN_DEVICE static void run(const Arguments& arguments) {
    pdl_prologue();
    GatherOutliers(arguments).gather();
  }

 private:
  // Of the sparse strips, and the outliers in them.
  struct Counts {
    int strips = 0;
    int outliers = 0;
  };

  KILN_DEVICE explicit GatherOutliers(const Arguments& arguments)
      : arguments_(arguments),
        filter_(arguments.filter),
        width_(1 << filter_.mask.across.shift),
        leaving_(reinterpret_cast<int*>(filter_.keys)),
        entering_(leaving_ + arguments.slots.valid_classes) {}

  KILN_DEVICE void gather() const {
    Counts* counts = static_shared<Counts, Spec::kThreads>();
    int* swaps = static_shared<int, 1>();
    Counts own;
    for_each_sparse_strip([&](int first) {
      ++own.strips;
      for_each_column(first, [&](int /*column*/, bool is_outlier) { own.outliers += is_outlier; });
    });
    counts[thread_index()] = own;
    if (thread_index() == 0) *swaps = 0;
    sync_block();  // Every thread has counted its strips.

    Counts before;
    Counts all;
    for (int thread = 0; thread < Spec::kThreads; ++thread) {
      if (thread == thread_index()) before = all;
      all = {all.strips + counts[thread].strips, all.outliers + counts[thread].outliers};
    }
    list_swaps(before, all.outliers, *swaps);
    sync_block();  // The lists are complete.
    for (int i = thread_index(); i < *swaps; i += Spec::kThreads)
      swap_columns(leaving_[i], entering_[i]);
  }

  // Lists the columns that leave the kept strips and the outliers that enter them. The latter are
  // listed from the last, as their number is not yet known.
  KILN_DEVICE void list_swaps(Counts before, int outliers, int& swaps) const {
    const int kept_strips = ceil_div(outliers, width_);
    for_each_sparse_strip([&](int first) {
      const bool is_kept = before.strips < kept_strips;
      for_each_column(first, [&](int column, bool is_outlier) {
        if (is_kept && !is_outlier)
          leaving_[before.strips * width_ + column - first - before.outliers] = column;
        if (!is_kept && is_outlier) entering_[outliers - 1 - before.outliers] = column;
        before.outliers += is_outlier;
      });
      if (++before.strips == kept_strips) swaps = outliers - before.outliers;
      const i64 rows = arguments_.state->active_rows;
      for (i64 row = 0; row < rows; row += 1 << filter_.mask.down.shift)
        mask_flag(filter_.mask, static_cast<int>(row), first) = is_kept;
    });
  }

  KILN_DEVICE void swap_columns(int a, int b) const {
    const u32 from_a = filter_.classes[a];
    const u32 from_b = filter_.classes[b];
    place(from_a, b);
    place(from_b, a);
  }

  KILN_DEVICE void place(u32 class_index, int column) const {
    filter_.classes[column] = class_index;
    filter_.columns[class_index] = column;
    if (arguments_.bias != nullptr) arguments_.column_bias[column] = arguments_.bias[class_index];
  }

  // Calls visit(its first column) for each sparse strip in this thread's run. A last, narrower
  // strip is left alone.
  template <class Visit>
  KILN_DEVICE void for_each_sparse_strip(Visit visit) const {
    const int strips = arguments_.slots.valid_classes / width_;
    const int share = ceil_div(strips, Spec::kThreads);
#pragma unroll 1
    for (int strip = thread_index() * share; strip < min(strips, (thread_index() + 1) * share);
         ++strip) {
      if (!filter_.crowded[strip]) visit(strip * width_);
    }
  }

  template <class Visit>
  KILN_DEVICE void for_each_column(int first, Visit visit) const {
#pragma unroll 1
    for (int column = first; column < first + width_; column += kWidestAccess) {
      const auto flags = load_global<kWidestAccess>(filter_.outliers + column);
#pragma unroll
      for (int i = 0; i < kWidestAccess; ++i)
        visit(column + i, (flags.words[i / 4] >> i % 4 * 8 & 1) != 0);
    }
  }

  const Arguments& arguments_;
  const FilterArguments& filter_;
  int width_;
  int* leaving_;  // leaving_[i] swaps with entering_[i].
  int* entering_;
};

}  // namespace kiln::device
