// The forward pass, for a warp's 16 queries: an online softmax, or SiLU.
#pragma once

#include "templates/ops/jagged_attention/score_block.cuh"
#include "templates/ops/jagged_attention/silu.cuh"
#include "templates/ops/jagged_attention/tiles.cuh"

namespace kiln::device {

template <class Spec>
class ForwardPass {
 public:
  // `row` is the position of the warp's first.
  KILN_DEVICE ForwardPass(const AttentionArguments& arguments, const Job& job, int row)
      : arguments_(arguments), job_(job), place_{row} {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int packed = job.own.start + place_.own_row(half);
      dropout_words_[half] = RowStats::of<Spec>(arguments, packed, 0, job.head).dropout_word;
    }
  }

  template <class Operands>
  KILN_DEVICE void take(const Step& step, Operands& operands) {
    Scores weights;
    operands.template start_scores<0>(weights);
    const Block block(arguments_, job_, place_.row, step);
    operands.finish_scores(weights);
    operands.template release<0>();

    block.modify(weights, [&](int half, int j, float score, float /*derivative*/) {
      weights.at(half, j) = Spec::kSoftmax ? score : silu(score);
    });
    block.hide(weights, Spec::kSoftmax ? -infinity() : 0);
    if constexpr (Spec::kSoftmax) exponentiate(weights);
    if constexpr (Spec::kDropout) drop(weights, block);

    operands.await_second();
    operands.template start_sum<1>(out_, weights);
    operands.finish_sums(out_);
    operands.template release<1>();
  }

  KILN_DEVICE void finish(WarpBuffer& buffer) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float sum = Spec::kSoftmax ? sum_lanes<4>(sums_[half]) : 1;
      scale_row(half, sum == 0 ? 0 : arguments_.weight_scale * fast_reciprocal(sum));
      if constexpr (Spec::kSoftmax) write_statistics(half, sum);
    }
    write_result<Spec>(out_, buffer, arguments_.results[0], job_, place_.row);
  }

 private:
  using Block = ScoreBlock<Spec>;
  using Scores = typename Block::Scores;
  using Out = Fragment<Spec::kValueSize>;

  KILN_DEVICE void scale_row(int half, float factor) {
#pragma unroll
    for (int j = 0; j < Out::kPerRow; ++j) out_.at(half, j) *= factor;
  }

  // The top is subtracted exactly. Fused with the scaling, a huge one would leave a huge remainder.
  KILN_DEVICE void exponentiate(Scores& scores) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float own_top = scores.template run<Scores::kPerRow>(half, 0).max();
      const float top = reduce_lanes<4>(fmax(own_top, tops_[half]), fmax);
      const float factor = fast_exp2((tops_[half] - top) * Block::kToLog2);
      tops_[half] = top;
      sums_[half] *= factor;
      scale_row(half, factor);
    }
#pragma unroll
    for (int i = 0; i < 2 * Scores::kPerRow; ++i) {
      scores.sums[i] = fast_exp2((scores.sums[i] - tops_[i / 2 % 2]) * Block::kToLog2);
      sums_[i / 2 % 2] += scores.sums[i];
    }
  }

  KILN_DEVICE void drop(Scores& weights, const Block& block) const {
#pragma unroll
    for (int i = 0; i < 2 * Scores::kPerRow; ++i) {
      if (!survives(arguments_.dropout, dropout_words_[i % 2], block.key_position(i % 2, i / 2)))
        weights.at(i % 2, i / 2) = 0;
    }
  }

  // A query that sees nothing gets a log2_sum that makes each of its weights 0.
  KILN_DEVICE void write_statistics(int half, float sum) const {
    const int position = place_.own_row(half);
    if (lane_index() % 4 != 0 || position >= job_.own.span) return;
    const auto write = [&](const MatrixGrid& grid, int column, float value) {
      if (grid.data == nullptr) return;
      *address_in<float>(grid, {column, job_.own.start + position, 0, job_.head}) =
          position < job_.own.length ? value : blank_value(job_.own.bad);
    };
    const float log_sum = natural_log(sum);
    write(arguments_.lse, 0, tops_[half] * (Block::kToLog2 / kLog2E) + log_sum);
    write(arguments_.statistics, 0, tops_[half]);
    write(arguments_.statistics, 1, sum == 0 ? infinity() : log_sum * kLog2E);
  }

  const AttentionArguments& arguments_;
  const Job& job_;
  FragmentCoord place_;
  Out out_ = {};
  float tops_[2] = {-kLargestFloat, -kLargestFloat};  // From -inf, a masked score differs by NaN.
  float sums_[2] = {};                                // This lane's share.
  u32 dropout_words_[2];
};

}  // namespace kiln::device
