// Deterministic reduction of cross entropy over all rows, by one block or cluster:
//
//   kCounts  the divisors of a mean: sum(weight[target]), and the number of rows not ignored
//   kSums    total = sum(row_loss) / loss divisor + sum(row_z_loss) / z-loss divisor
//
// A gradient needs kCounts before the row kernel. A loss alone takes both in one launch after it,
// or, for a few rows, in one warp of the row kernel itself.
#pragma once

#include "templates/common/thread_group.cuh"
#include "templates/softmax/row_target.cuh"

namespace kiln::device {

// In doubles, which count exactly however many rows one thread sees.
template <class Spec>
struct RowTotals {
  double weight = 0;
  double count = 0;
  double loss = 0;
  double z_loss = 0;

  template <int kLanes>
  KILN_DEVICE void merge_lanes() {
    if constexpr (Spec::kCounts) weight = sum_lanes<kLanes>(weight);
    if constexpr (Spec::kCounts && Spec::kZLoss) count = sum_lanes<kLanes>(count);
    if constexpr (Spec::kSums) loss = sum_lanes<kLanes>(loss);
    if constexpr (Spec::kSums && Spec::kZLoss) z_loss = sum_lanes<kLanes>(z_loss);
  }

  KILN_DEVICE void write(const CrossEntropyArguments& arguments) const {
    const Divisors divisors =
        Spec::kCounts ? Divisors{static_cast<float>(weight), static_cast<float>(count)}
                      : Divisors{read(arguments.loss_divisor), read(arguments.z_loss_divisor)};
    if constexpr (Spec::kSums) {
      float total = static_cast<float>(loss) / divisors.loss;
      if constexpr (Spec::kZLoss) total += static_cast<float>(z_loss) / divisors.z_loss;
      *arguments.total_loss = total;
    } else {
      *arguments.divisors = divisors;
    }
  }
};

// On one warp, which must have a lane for each row.
template <class Spec>
KILN_DEVICE void total_few_rows(const CrossEntropyArguments& arguments) {
  RowTotals<Spec> totals;
  if (const u32 row = lane_index(); row < arguments.shape.rows) {
    totals.loss = arguments.row_loss[row];
    if constexpr (Spec::kZLoss) totals.z_loss = arguments.row_z_loss[row];
    if constexpr (Spec::kCounts) {
      const IndexTarget<Spec> target(arguments, RowIndex(arguments.shape, row));
      totals.weight = target.weight();
      totals.count = target.ignored() ? 0 : 1;
    }
  }
  totals.template merge_lanes<kWarpSize>();
  if (lane_index() == 0) totals.write(arguments);
}

template <class Spec>
class CrossEntropyTotals {
 public:
  using Arguments = CrossEntropyArguments;

  KILN_DEVICE static void run(const Arguments& arguments) {
    pdl_launch_dependents();
    const GroupReduction<Group, Totals> reduction;
    Totals totals;
    if constexpr (Spec::kCounts) {
      is_flat(arguments.shape, arguments.target) ? count_targets<true>(arguments, totals)
                                                 : count_targets<false>(arguments, totals);
    }
    if constexpr (Spec::kSums) {
      pdl_wait();  // The previous kernel writes the rows' losses.
      totals.loss = sum_rows(arguments, arguments.row_loss);
      if constexpr (Spec::kZLoss) totals.z_loss = sum_rows(arguments, arguments.row_z_loss);
    }
    totals = reduction.finish(totals);
    if (Group::member() == 0) totals.write(arguments);
  }

 private:
  using Group = ThreadGroup<Spec::kThreads, Spec::kThreads * Spec::kBlocks>;
  using Totals = RowTotals<Spec>;

  // This thread's sum of term(row). A batch's loads are in flight together: the rows past the end
  // read the last one again, which takes no branch.
  template <int kBatch, class Term>
  KILN_DEVICE static double sum_terms(u32 rows, Term term) {
    double sum = 0;
#pragma unroll 1
    for (u32 first = Group::member(); first < rows; first += kBatch * Group::kSize) {
      sum += Floats<kBatch>::generate([&](int i) {
               const u32 row = first + i * Group::kSize;
               const float value = term(min(row, rows - 1));
               return row < rows ? value : 0;
             }).sum();
    }
    return sum;
  }

  KILN_DEVICE static double sum_rows(const Arguments& arguments, const float* values) {
    return sum_terms<Spec::kUnroll>(arguments.shape.rows, [&](u32 row) { return values[row]; });
  }

  template <bool kFlat>
  KILN_DEVICE static void count_targets(const Arguments& arguments, Totals& totals) {
    constexpr int kBatch = kFlat ? Spec::kUnroll : 1;
    const auto target = [&](u32 row) {
      return IndexTarget<Spec>(arguments, RowIndex(arguments.shape, row, kFlat));
    };
    const u32 rows = arguments.shape.rows;
    totals.weight = sum_terms<kBatch>(rows, [&](u32 row) { return target(row).weight(); });
    if constexpr (Spec::kZLoss) {
      totals.count =
          sum_terms<kBatch>(rows, [&](u32 row) { return target(row).ignored() ? 0.0F : 1.0F; });
    }
  }
};

}  // namespace kiln::device
