// Either backward pass, for a warp's 16 own rows. Each works the weights out again.
//
// The first result is the scores' gradients times other 0, which is dQ or dK. The second is dV. A
// keys pass gives both unless they do not fit in the registers together.
#pragma once

#include "templates/ops/jagged_attention/score_block.cuh"
#include "templates/ops/jagged_attention/silu.cuh"
#include "templates/ops/jagged_attention/tiles.cuh"

namespace kiln::device {

template <class Spec>
class BackwardPass {
 public:
  // `row` is the position of the warp's first.
  KILN_DEVICE BackwardPass(const AttentionArguments& arguments, const Job& job, int row)
      : arguments_(arguments), job_(job), row_(row) {
    if (Spec::kOwnsKeys) return;
    const TileView own = own_excerpt(job, row, job.own.length);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      own_facts_[half] = RowStats::of<Spec>(arguments, FragmentCoord{own.corner.row}.own_row(half),
                                            own.end_row, job.head);
    }
  }

  template <class Operands>
  KILN_DEVICE void take(const Step& step, Operands& operands) {
    Scores weights;
    Scores gradients;
    operands.template start_scores<0>(weights);
    operands.await_second();
    if constexpr (kGivesFirst) operands.template start_scores<1>(gradients);
    const Block block(arguments_, job_, row_, step);
    if constexpr (kGivesFirst) {
      operands.finish_scores(weights, gradients);
    } else {
      operands.finish_scores(weights);
    }
    if constexpr (!Spec::kOwnsKeys) operands.template release<1>();

    block.modify(weights, [&](int half, int j, float score, float derivative) {
      const RowStats facts =
          Spec::kOwnsKeys ? operands.facts().get(FragmentCoord{}.own_column(j)) : own_facts_[half];
      const bool is_kept = !Spec::kDropout || survives(arguments_.dropout, facts.dropout_word,
                                                       block.key_position(half, j));
      const auto [weight, gradient] =
          differentiate(score, facts, kGivesFirst && is_kept ? gradients.at(half, j) : 0);
      weights.at(half, j) = is_kept ? weight : 0;
      gradients.at(half, j) = Spec::kHasDerivative ? weighted(gradient, derivative) : gradient;
      return gradient;
    });
    if constexpr (Spec::kGivesSecond) block.hide(weights, 0);
    if constexpr (kGivesFirst) block.hide(gradients, 0);

    if constexpr (Spec::kGivesSecond) operands.template start_sum<1>(second_, weights);
    if constexpr (kGivesFirst) operands.template start_sum<0>(first_, gradients);
    if constexpr (Spec::kGivesSecond) operands.finish_sums(second_);
    if constexpr (kGivesFirst) operands.finish_sums(first_);
    operands.template release<0>();
    if constexpr (Spec::kOwnsKeys) operands.template release<1>();
  }

  KILN_DEVICE void finish(WarpBuffer& buffer) {
    if constexpr (kGivesFirst) write(first_, arguments_.scale, arguments_.results[0], buffer);
    if constexpr (Spec::kGivesSecond)
      write(second_, arguments_.weight_scale, arguments_.results[1], buffer);
  }

 private:
  using Block = ScoreBlock<Spec>;
  using Scores = typename Block::Scores;
  static constexpr bool kGivesFirst = Spec::kOwnOperands == 2;

  struct Differentiated {
    float weight;
    float gradient;  // Of the modified score.
  };

  // `product` is that of the query's upstream gradient and the key's value.
  KILN_DEVICE Differentiated differentiate(float score, const RowStats& facts,
                                           float product) const {
    if constexpr (Spec::kSoftmax) {
      const float weight =
          fast_exp2(multiply_add(score - facts.top, Block::kToLog2, -facts.log2_sum));
      return {weight, weight * multiply_add(product, arguments_.weight_scale, -facts.delta)};
    } else {
      return {silu(score), silu_derivative(score) * (product * arguments_.weight_scale)};
    }
  }

  template <class Sums>
  KILN_DEVICE void write(Sums& sums, float factor, const MatrixGrid& grid,
                         WarpBuffer& buffer) const {
    if (grid.data == nullptr) return;
#pragma unroll
    for (float& sum : sums.sums) sum *= factor;
    write_result<Spec>(sums, buffer, grid, job_, row_);
  }

  const AttentionArguments& arguments_;
  const Job& job_;
  int row_;
  RowStats own_facts_[2];
  Fragment<Spec::kHeadSize> first_ = {};
  Fragment<Spec::kValueSize> second_ = {};
};

}  // namespace kiln::device
