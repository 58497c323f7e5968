// The rescaling step of online softmax, for a pass that accumulates dX while it streams over the
// classes, as FlashAttention accumulates its output. With r the row's largest reference so far:
//
//   the block's exponentials    *= exp((their tile's reference - r) / temperature)
//   dX sums of earlier blocks   *= exp((the previous r - r) / temperature)
//
// One warp takes each row. Nearly always every reference is the target's logit, and nothing
// changes.
#pragma once

#include "templates/ops/linear_cross_entropy/slot.cuh"
#include "templates/ops/linear_cross_entropy/summary.cuh"

namespace kiln::device {

template <class Spec>
class ShareReference {
 public:
  using Arguments = LinearArguments;

  KILN_DEVICE static void run(const Arguments& arguments) {
    pdl_prologue();
    const int index = static_cast<int>(Warp::index());
    if (index >= size_of(arguments.block_rows)) return;
    PackedRow& row = arguments.packed_rows[index];
    const bool resumes = arguments.first_class > 0;
    const float before = resumes ? row.reference : fmax(row.target_logit, -kLargestFloat);
    const auto [lowest, highest] = references(arguments, index, before);
    const Softmax relative{row.scale, highest, 0};
    if (lowest != highest) {
      rewrite_entries<typename Spec::Element, Warp>(
          arguments, index,
          [&](int first) {
            return StoredSummary(arguments, first / arguments.tile_columns, index).reference();
          },
          [&](int /*first*/, float reference, const auto& powers) {
            const float factor = relative.probability(reference);
            return powers.generate([&](int i) { return factor * powers[i]; });
          });
    }
    if (resumes && before != highest) scale_sums(arguments, index, relative.probability(before));
    if (lane_index() == 0) row.reference = highest;
  }

 private:
  using Warp = ThreadGroup<Spec::kThreads, kWarpSize>;

  // The minimum and maximum over `before` and the references of the block's tiles.
  KILN_DEVICE static FloatPair references(const Arguments& arguments, int index, float before) {
    const auto join = [](FloatPair a, FloatPair b) {
      return FloatPair{min(a.low, b.low), fmax(a.high, b.high)};
    };
    const int first = arguments.first_class / arguments.tile_columns;
    const int tiles = ceil_div(arguments.block_classes, arguments.tile_columns);
    FloatPair range{before, before};
#pragma unroll 4
    for (int tile = lane_index(); tile < tiles; tile += kWarpSize) {
      const float reference = StoredSummary(arguments, first + tile, index).reference();
      range = join(range, {reference, reference});
    }
    return reduce_lanes<kWarpSize>(range, join);
  }

  KILN_DEVICE static void scale_sums(const Arguments& arguments, int index, float factor) {
    const Matrix& sums = arguments.input_sums;
    const i64 active = size_of(arguments.block_rows);
#pragma unroll 1
    for (int split = 0; split < arguments.state->splits; ++split) {
      float* part = static_cast<float*>(sums.data) + (split * active + index) * sums.stride;
#pragma unroll 4
      for (int i = lane_index(); i < arguments.features; i += kWarpSize) part[i] *= factor;
    }
  }
};

}  // namespace kiln::device
