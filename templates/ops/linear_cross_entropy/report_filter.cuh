// Writes the share of the patches that were kept, and the bound on a row's dropped probability. It
// is one block.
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
    const int down = pieces(rows, 1 << filter.mask.down.shift);
    const int across = pieces(classes, 1 << filter.mask.across.shift);
    Totals totals;
#pragma unroll 8
    for (int column = warp_index(); column < across; column += Spec::kThreads / kWarpSize) {
      for (int row = lane_index(); row < down; row += kWarpSize) {
        totals.kept += patch_at(filter.mask, row << filter.mask.down.shift,
                                column << filter.mask.across.shift);
      }
    }
    const i64 groups = i64{pieces(rows, kGroupRows)} * pieces(classes, kGroupClasses);
#pragma unroll 4
    for (i64 group = thread_index(); group < groups; group += Spec::kThreads)
      totals.dropped_mass += filter.dropped_masses[group];
    totals = reduction.finish(totals);
    if (thread_index() != 0) return;
    // The masses include those of patches that were kept later, for their strays.
    const bool keeps_all = totals.kept == static_cast<double>(i64{down} * across);
    filter.report[0] = keeps_all ? 1 : static_cast<float>(totals.kept / down / across);
    filter.report[1] = keeps_all ? 0 : static_cast<float>(totals.dropped_mass / rows);
  }

 private:
  // In doubles, which count exactly however many patches there are.
  struct Totals {
    double kept = 0;
    double dropped_mass = 0;

    template <int kLanes>
    KILN_DEVICE void merge_lanes() {
      kept = sum_lanes<kLanes>(kept);
      dropped_mass = sum_lanes<kLanes>(dropped_mass);
    }
  };

  // Unlike ceil_div, it takes any number of rows.
  KILN_DEVICE static int pieces(int size, int piece) {
    return size == 0 ? 0 : (size - 1) / piece + 1;
  }
};

}  // namespace kiln::device
