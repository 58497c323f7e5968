// Moves together the classes that would each keep a patch alone. It is one block.
//
// A stray is a row's target, or the only class in a row of a tile that can be over the threshold. A
// strip is a column of patches, and is sparse if only strays keep any of them. Far down the order
// most strips are sparse, and their scattered patches would take longer than all the rest. So the
// first few sparse strips are kept whole and trade their other classes for the strays of the
// remainder, which are then dropped whole.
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
  // Of the sparse strips, and the strays in them.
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
    int* trades = static_shared<int, 1>();
    Counts own;
    for_each_sparse_strip([&](int first) {
      ++own.strips;
      for_each_column(first, [&](int /*column*/, bool is_stray) { own.outliers += is_stray; });
    });
    counts[thread_index()] = own;
    if (thread_index() == 0) *trades = 0;
    sync_block();  // Every thread has counted its strips.

    Counts before;
    Counts all;
    for (int thread = 0; thread < Spec::kThreads; ++thread) {
      if (thread == thread_index()) before = all;
      all = {all.strips + counts[thread].strips, all.outliers + counts[thread].outliers};
    }
    list_trades(before, all.outliers, *trades);
    sync_block();  // The lists are whole.
    for (int i = thread_index(); i < *trades; i += Spec::kThreads) trade(leaving_[i], entering_[i]);
  }

  // The strays that enter are listed from the last, as their number is not yet known.
  KILN_DEVICE void list_trades(Counts before, int outliers, int& trades) const {
    const int kept_strips = ceil_div(outliers, width_);
    for_each_sparse_strip([&](int first) {
      const bool is_kept = before.strips < kept_strips;
      for_each_column(first, [&](int column, bool is_stray) {
        if (is_kept && !is_stray)
          leaving_[before.strips * width_ + column - first - before.outliers] = column;
        if (!is_kept && is_stray) entering_[outliers - 1 - before.outliers] = column;
        before.outliers += is_stray;
      });
      if (++before.strips == kept_strips) trades = outliers - before.outliers;
      const i64 rows = arguments_.state->active_rows;
      for (i64 row = 0; row < rows; row += 1 << filter_.mask.down.shift)
        patch_at(filter_.mask, static_cast<int>(row), first) = is_kept;
    });
  }

  KILN_DEVICE void trade(int a, int b) const {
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

  // Calls visit(its first column) for each in this thread's run. A last, narrower strip is left be.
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
  int* leaving_;  // The columns that trade, in pairs.
  int* entering_;
};

}  // namespace kiln::device
