// FlashAttention's backward pass. It recomputes the scores S tile by tile, and the weights P from
// the row stats that the forward pass saved. Leaving out dropout and weight_scale:
//
//   dP = dOut V^T,  dS = P * (dP - delta) * score_mod'    (delta is from deltas.cuh)
//   dQ = scale * dS K,  dK = scale * dS^T Q,  dV = P^T dOut
//
// The queries pass computes dQ: a warp has 16 queries, and streams tiles of kStepRows keys. The
// keys pass computes dK and dV: a warp has 16 keys and streams queries, so its tiles are S^T and
// dS^T. Either way, dQ or dK [16, kHeadSize] is the dS tile times streamed operand 0, and
// accumulates in registers. If dV [16, kValueSize] does not fit there beside dK, each has a keys
// pass of its own.
#pragma once

#include "templates/ops/jagged_attention/score_block.cuh"
#include "templates/ops/jagged_attention/silu.cuh"
#include "templates/ops/jagged_attention/tiles.cuh"

namespace kiln::device {

template <class Spec>
class BackwardPass {
 public:
  // `row` is the position of the warp's first resident row in its segment.
  KILN_DEVICE BackwardPass(const AttentionArguments& arguments, const Job& job, int row)
      : arguments_(arguments), job_(job), row_(row) {
    if (Spec::kKeysResident) return;
    const TileView resident = resident_view(job, row, job.resident.length);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      resident_stats_[half] = RowStats::of<Spec>(
          arguments, FragmentCoord{resident.corner.row}.own_row(half), resident.end_row, job.head);
    }
  }

  template <class Operands>
  KILN_DEVICE void take(const Step& step, Operands& operands) {
    Scores weights;
    Scores gradients;
    operands.template start_scores<0>(weights);
    operands.await_second();
    if constexpr (kGivesDqOrDk) operands.template start_scores<1>(gradients);
    const Block block(arguments_, job_, row_, step);
    if constexpr (kGivesDqOrDk) {
      operands.finish_scores(weights, gradients);
    } else {
      operands.finish_scores(weights);
    }
    if constexpr (!Spec::kKeysResident) operands.template release<1>();

    block.modify(weights, [&](int half, int j, float score, float derivative) {
      const RowStats row_stats = Spec::kKeysResident
                                     ? operands.row_stats().get(FragmentCoord{}.own_column(j))
                                     : resident_stats_[half];
      const bool is_kept = !Spec::kDropout || survives(arguments_.dropout, row_stats.dropout_word,
                                                       block.key_position(half, j));
      const auto [weight, gradient] =
          differentiate(score, row_stats, kGivesDqOrDk && is_kept ? gradients.at(half, j) : 0);
      weights.at(half, j) = is_kept ? weight : 0;
      gradients.at(half, j) = Spec::kHasDerivative ? weighted(gradient, derivative) : gradient;
      return gradient;
    });
    if constexpr (Spec::kGivesDv) block.hide(weights, 0);
    if constexpr (kGivesDqOrDk) block.hide(gradients, 0);

    if constexpr (Spec::kGivesDv) operands.template start_accumulate<1>(dv_, weights);
    if constexpr (kGivesDqOrDk) operands.template start_accumulate<0>(dq_or_dk_, gradients);
    if constexpr (Spec::kGivesDv) operands.finish_accumulate(dv_);
    if constexpr (kGivesDqOrDk) operands.finish_accumulate(dq_or_dk_);
    operands.template release<0>();
    if constexpr (Spec::kKeysResident) operands.template release<1>();
  }

  KILN_DEVICE void finish(WarpBuffer& buffer) {
    if constexpr (kGivesDqOrDk) write(dq_or_dk_, arguments_.scale, arguments_.results[0], buffer);
    if constexpr (Spec::kGivesDv)
      write(dv_, arguments_.weight_scale, arguments_.results[1], buffer);
  }

 private:
  using Block = ScoreBlock<Spec>;
  using Scores = typename Block::Scores;
  static constexpr bool kGivesDqOrDk = Spec::kResidentOperands == 2;

  struct Differentiated {
    float weight;
    float gradient;  // Of the modified score.
  };

  // `dp` is the element of dP: the query's dOut dotted with the key's value.
  KILN_DEVICE Differentiated differentiate(float score, const RowStats& row_stats, float dp) const {
    if constexpr (Spec::kSoftmax) {
      const float weight =
          fast_exp2(multiply_add(score - row_stats.row_max, Block::kToLog2, -row_stats.log2_sum));
      return {weight, weight * multiply_add(dp, arguments_.weight_scale, -row_stats.delta)};
    } else {
      return {silu(score), silu_derivative(score) * (dp * arguments_.weight_scale)};
    }
  }

  template <class Accumulators>
  KILN_DEVICE void write(Accumulators& accumulators, float factor, const MatrixGrid& grid,
                         WarpBuffer& buffer) const {
    if (grid.data == nullptr) return;
#pragma unroll
    for (float& value : accumulators.sums) value *= factor;
    write_result<Spec>(accumulators, buffer, grid, job_, row_);
  }

  const AttentionArguments& arguments_;
  const Job& job_;
  int row_;
  RowStats resident_stats_[2];
  Fragment<Spec::kHeadSize> dq_or_dk_ = {};
  Fragment<Spec::kValueSize> dv_ = {};
};

}  // namespace kiln::device
