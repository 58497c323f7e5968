// The arithmetic of FlashAttention's backward pass. It recomputes the scores S tile by tile, and
// the weights P from the row stats that the forward pass saved. Leaving out dropout and
// weight_scale:
//
//   dP = dOut V^T,  dS = P * (dP - delta) * score_mod'    (delta is from deltas.cuh)
//   dQ = scale * dS K,  dK = scale * dS^T Q,  dV = P^T dOut
//
// The queries pass computes dQ: a warp has 16 queries, and streams tiles of kStepRows keys. A keys
// pass computes dK and dV: a warp has 16 keys and streams queries, so its tiles are S^T and dS^T.
// Either way, dQ or dK [16, kHeadSize] is the dS tile times streamed operand 0, and accumulates in
// registers. If dV [16, kValueSize] does not fit there beside dK, different warps compute them.
#pragma once

#include "templates/ops/jagged_attention/score_block.cuh"
#include "templates/ops/jagged_attention/silu.cuh"
#include "templates/ops/jagged_attention/split_sums.cuh"

namespace kiln::device {

template <class Spec>
inline constexpr bool kGivesDqOrDk = Spec::kResidentOperands == 2;

// Whole warps call its methods. `row` is the position of the warp's first resident row in its
// segment.
template <class Spec>
class SoftmaxGradient {
 public:
  using Scores = Fragment<Spec::kStepRows>;

  SoftmaxGradient() = default;

  KILN_DEVICE SoftmaxGradient(const AttentionArguments& arguments, const Job& job, int row) {
    if (Spec::kKeysResident) return;
    const TileView resident = resident_view(job, row, job.resident.length);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      resident_stats_[half] = RowStats::of<Spec>(
          arguments, FragmentCoord{resident.corner.row}.own_row(half), resident.end_row, job.head);
    }
  }

  // Turns Q K^T into P, and dP into dS. It calls await_dp() before it reads dP, as late as it can.
  template <class AwaitDp>
  KILN_DEVICE void differentiate(const AttentionArguments& arguments, const ScoreBlock<Spec>& block,
                                 const StepRowStats<Spec>& staged, Scores& weights,
                                 Scores& gradients, AwaitDp await_dp) const {
    const auto stats_at = [&](int half, int j) {
      return Spec::kKeysResident ? staged.get(FragmentCoord{}.own_column(j))
                                 : resident_stats_[half];
    };
    const auto weight_of = [&](float shifted_score, const RowStats& stats) {
      return fast_exp2(multiply_add(shifted_score, to_log2<Spec>(arguments), -stats.offset));
    };
    // Stores the weight after dropout, and returns the gradient of the modified score.
    const auto chain = [&](int half, int j, float weight, float slope) {
      const RowStats stats = stats_at(half, j);
      const bool is_kept = !Spec::kDropout || survives(arguments.dropout, stats.dropout_word,
                                                       block.key_position(half, j));
      weights.at(half, j) = is_kept ? weight : 0;
      const float dp = kGivesDqOrDk<Spec> && is_kept ? gradients.at(half, j) : 0;
      return slope * multiply_add(dp, arguments.weight_scale, Spec::kSoftmax ? -stats.delta : 0);
    };

    if constexpr (Spec::kSoftmax && !Spec::kHasDerivative && !Spec::kHasCaptureGradients) {
      block.modify(weights, [&](int half, int j, float score, float /*derivative*/) {
        weights.at(half, j) = score;
      });
      if (block.has_shifts())
        for_each_score([&](int half, int j) { weights.at(half, j) -= stats_at(half, j).shift; });
      block.hide(weights, -infinity());
      for_each_score([&](int half, int j) {
        weights.at(half, j) = weight_of(weights.at(half, j), stats_at(half, j));
      });
      await_dp();
      for_each_score([&](int half, int j) {
        gradients.at(half, j) = chain(half, j, weights.at(half, j), weights.at(half, j));
      });
    } else {
      await_dp();
      block.modify(weights, [&](int half, int j, float score, float derivative) {
        const RowStats stats = stats_at(half, j);
        const float weight = Spec::kSoftmax ? weight_of(score - stats.shift, stats) : silu(score);
        const float gradient =
            chain(half, j, weight, Spec::kSoftmax ? weight : silu_derivative(score));
        gradients.at(half, j) = Spec::kHasDerivative ? weighted(gradient, derivative) : gradient;
        return gradient;
      });
      if constexpr (Spec::kGivesDv) block.hide(weights, 0);
      if constexpr (kGivesDqOrDk<Spec>) block.hide(gradients, 0);
    }
  }

 private:
  template <class Visit>
  KILN_DEVICE static void for_each_score(Visit visit) {
#pragma unroll
    for (int i = 0; i < 2 * Scores::kPerRow; ++i) visit(i / 2 % 2, i / 4 * 2 + i % 2);
  }

  RowStats resident_stats_[2] = {};
};

// Writes a warp's rows of the gradients that the pass gives, from position `row` on.
template <class Spec>
KILN_DEVICE void write_gradients(const AttentionArguments& arguments, const Job& job, int row,
                                 Fragment<Spec::kHeadSize>& dq_or_dk,
                                 Fragment<Spec::kValueSize>& dv, WarpBuffer& buffer) {
  if constexpr (Spec::kKeysResident) {
    if (!SplitSums<Spec>(arguments, job, row).merge(dq_or_dk, dv)) return;
  }
  const auto write = [&](auto& sums, float factor, const MatrixGrid& grid) {
    if (grid.data == nullptr) return;
#pragma unroll
    for (float& value : sums.sums) value *= factor;
    write_result<Spec>(sums, buffer, grid, job, row);
  };
  if constexpr (kGivesDqOrDk<Spec>) write(dq_or_dk, arguments.scale, arguments.results[0]);
  if constexpr (Spec::kGivesDv) write(dv, arguments.weight_scale, arguments.results[1]);
}

}  // namespace kiln::device
