// Two statistics of a row that only logs and weightings ask for. With z after softcap and
// temperature, and p its softmax:
//
//   mean_logit = sum(z) / classes,   log_sum_sq_probs = ln sum(p^2)
//
// Each tile stores its part after its RowSummary.
#pragma once

#include "templates/ops/linear_cross_entropy/summary.cuh"

namespace kiln::device {

template <class Spec>
struct LogitMoments {
  static constexpr bool kWanted = Spec::kMeanLogit || Spec::kSumsSquares;

  float logit_sum = 0;  // Before the temperature.
  float squares = 0;    // Of the summary's exponentials, and so without the target.

  template <int kLanes>
  KILN_DEVICE void merge_lanes() {
    if constexpr (Spec::kMeanLogit) logit_sum = sum_lanes<kLanes>(logit_sum);
    if constexpr (Spec::kSumsSquares) squares = sum_lanes<kLanes>(squares);
  }

  // Adds a tile's part, with its squares made relative to the whole row's reference.
  KILN_DEVICE void add_tile(const StoredSummary& tile, float scale, float reference) {
    if constexpr (Spec::kMeanLogit) logit_sum += tile.logit_sum<Spec>();
    if constexpr (Spec::kSumsSquares)
      squares +=
          tile.squares<Spec>() * fast_exp2((tile.reference() - reference) * (2 * scale * kLog2E));
  }

  // On one thread, once every tile is added.
  KILN_DEVICE void write(const LinearArguments& arguments, i64 slot, float scale,
                         const SlotStatistics& statistics) const {
    const auto classes = static_cast<float>(arguments.slots.valid_classes);
    if constexpr (Spec::kMeanLogit) arguments.mean_logit[slot] = logit_sum * scale / classes;
    if constexpr (Spec::kSumsSquares) {
      const float target_exponent = statistics.target_log_probability + statistics.log_sum;
      arguments.log_sum_sq_probs[slot] =
          natural_log(squares + fast_exp2(2 * kLog2E * target_exponent)) - 2 * statistics.log_sum;
    }
  }
};

}  // namespace kiln::device
