// FlashAttention's forward pass, with an online softmax. A warp has 16 queries, and keeps their
// running max m, sum l and output O [16, kValueSize] in registers. For each tile of kStepRows keys:
//
//   S  = mask(score_mod(scale * Q K^T))    [16, kStepRows]
//   m' = max(m, rowmax(S))
//   P  = exp(S - m')
//   l  = l * exp(m - m') + rowsum(P)
//   O  = O * exp(m - m') + dropout(P) V
//
// At the end, out = weight_scale * O / l, and the log-sum-exp is m + log(l). Without
// Spec::kSoftmax, P = silu(S) and nothing is normalised, as in HSTU.
#pragma once

#include "templates/ops/jagged_attention/score_block.cuh"
#include "templates/ops/jagged_attention/silu.cuh"
#include "templates/ops/jagged_attention/tiles.cuh"

namespace kiln::device {

template <class Spec>
class ForwardPass {
 public:
  // `row` is the position of the warp's first query in its segment.
  KILN_DEVICE ForwardPass(const AttentionArguments& arguments, const Job& job, int row)
      : arguments_(arguments), job_(job), coord_{row} {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int packed = job.resident.start + coord_.own_row(half);
      dropout_words_[half] = RowStats::of<Spec>(arguments, packed, 0, job.head).dropout_word;
    }
  }

  template <class Operands>
  KILN_DEVICE void take(const Step& step, Operands& operands) {
    Scores weights;
    operands.template start_scores<0>(weights);
    const Block block(arguments_, job_, coord_.row, step);
    operands.finish_scores(weights);
    operands.template release<0>();

    block.modify(weights, [&](int half, int j, float score, float /*derivative*/) {
      weights.at(half, j) = Spec::kSoftmax ? score : silu(score);
    });
    block.hide(weights, Spec::kSoftmax ? -infinity() : 0);
    if constexpr (Spec::kSoftmax) exponentiate(weights);
    if constexpr (Spec::kDropout) drop(weights, block);

    operands.await_second();
    operands.template start_accumulate<1>(out_, weights);
    operands.finish_accumulate(out_);
    operands.template release<1>();
  }

  KILN_DEVICE void finish(WarpBuffer& buffer) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float sum = Spec::kSoftmax ? sum_lanes<4>(row_sum_[half]) : 1;
      scale_row(half, sum == 0 ? 0 : arguments_.weight_scale * fast_reciprocal(sum));
      if constexpr (Spec::kSoftmax) write_statistics(half, sum);
    }
    write_result<Spec>(out_, buffer, arguments_.results[0], job_, coord_.row);
  }

 private:
  using Block = ScoreBlock<Spec>;
  using Scores = typename Block::Scores;
  using Out = Fragment<Spec::kValueSize>;

  KILN_DEVICE void scale_row(int half, float factor) {
#pragma unroll
    for (int j = 0; j < Out::kPerRow; ++j) out_.at(half, j) *= factor;
  }

  // Subtracts the max before scaling, so that it cancels exactly. An FMA with the scaled max would
  // leave that one's rounding error, which is huge for a huge max.
  KILN_DEVICE void exponentiate(Scores& scores) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float lane_max = scores.template run<Scores::kPerRow>(half, 0).max();
      const float new_max = reduce_lanes<4>(fmax(lane_max, row_max_[half]), fmax);
      const float factor = fast_exp2((row_max_[half] - new_max) * Block::kToLog2);
      row_max_[half] = new_max;
      row_sum_[half] *= factor;
      scale_row(half, factor);
    }
#pragma unroll
    for (int i = 0; i < 2 * Scores::kPerRow; ++i) {
      scores.sums[i] = fast_exp2((scores.sums[i] - row_max_[i / 2 % 2]) * Block::kToLog2);
      row_sum_[i / 2 % 2] += scores.sums[i];
    }
  }

  KILN_DEVICE void drop(Scores& weights, const Block& block) const {
#pragma unroll
    for (int i = 0; i < 2 * Scores::kPerRow; ++i) {
      if (!survives(arguments_.dropout, dropout_words_[i % 2], block.key_position(i % 2, i / 2)))
        weights.at(i % 2, i / 2) = 0;
    }
  }

  // A fully masked query gets a log2_sum of +inf, so that the backward pass finds its weights to be
  // 0.
  KILN_DEVICE void write_statistics(int half, float sum) const {
    const int position = coord_.own_row(half);
    if (lane_index() % 4 != 0 || position >= job_.resident.span) return;
    const auto write = [&](const MatrixGrid& grid, int column, float value) {
      if (grid.data == nullptr) return;
      *address_in<float>(grid, {column, job_.resident.start + position, 0, job_.head}) =
          position < job_.resident.length ? value : blank_value(job_.resident.bad);
    };
    const float log_sum = natural_log(sum);
    write(arguments_.lse, 0, row_max_[half] * (Block::kToLog2 / kLog2E) + log_sum);
    write(arguments_.statistics, 0, row_max_[half]);
    write(arguments_.statistics, 1, sum == 0 ? infinity() : log_sum * kLog2E);
  }

  const AttentionArguments& arguments_;
  const Job& job_;
  FragmentCoord coord_;
  Out out_ = {};
  float row_max_[2] = {-kLargestFloat, -kLargestFloat};  // Not -inf, as -inf - -inf is NaN.
  float row_sum_[2] = {};                                // This lane's part of each row's sum.
  u32 dropout_words_[2];
};

}  // namespace kiln::device
