// The statistics of gradient filtering, reduced by one block:
//
//   report[0] = the fraction of mask blocks that were kept
//   report[1] = a bound on the dropped probability, averaged over the active rows
#pragma once

#include "templates/common/thread_group.cuh"
#include "templates/gemm/block_mask.cuh"
#include "templates/ops/linear_cross_entropy/slot.cuh"

namespace kiln::device {

template <class Spec>
class ReportFilter {
 public:
  using Arguments = LinearArguments;

  KILN_DEVICE static void run(const Arguments& arguments) {
    pdl_prologue();
    const GroupReduction<ThreadGroup<Spec::kThreads, Spec::kThreads>, Totals> reduction;
    const FilterArguments& filter = arguments.filter;
    const int rows = arguments.state->active_rows;
    const int classes = arguments.slots.valid_classes;
    const int down = count_blocks(rows, 1 << filter.mask.down.shift);
    const int across = count_blocks(classes, 1 << filter.mask.across.shift);
    Totals totals;
#pragma unroll 8
    for (int column = warp_index(); column < across; column += Spec::kThreads / kWarpSize) {
      for (int row = lane_index(); row < down; row += kWarpSize) {
        totals.kept += mask_flag(filter.mask, row << filter.mask.down.shift,
                                 column << filter.mask.across.shift);
      }
    }
    const i64 groups = i64{count_blocks(rows, kGroupRows)} * count_blocks(classes, kGroupClasses);
#pragma unroll 4
    for (i64 group = thread_index(); group < groups; group += Spec::kThreads)
      totals.dropped_mass += filter.dropped_masses[group];
    totals = reduction.finish(totals);
    if (thread_index() != 0) return;
    // The masses include those of mask blocks that GatherOutliers kept afterwards.
    const bool keeps_all = totals.kept == static_cast<double>(i64{down} * across);
    filter.report[0] = keeps_all ? 1 : static_cast<float>(totals.kept / down / across);
    filter.report[1] = keeps_all ? 0 : static_cast<float>(totals.dropped_mass / rows);
  }

 private:
  // In doubles, which count exactly however many mask blocks there are.
  struct Totals {
    double kept = 0;
    double dropped_mass = 0;

    template <int kLanes>
    KILN_DEVICE void merge_lanes() {
      kept = sum_lanes<kLanes>(kept);
      dropped_mass = sum_lanes<kLanes>(dropped_mass);
    }
  };

  // ceil_div that cannot overflow.
  KILN_DEVICE static int count_blocks(int size, int length) {
    return size == 0 ? 0 : (size - 1) / length + 1;
  }
};

}  // namespace kiln::device
