// The arithmetic of FlashAttention's forward pass, with an online softmax. A warp has 16 queries,
// and keeps a reference score m, a sum l and the output O [16, kValueSize] of each in registers.
// For each tile of kStepRows keys:
//
//   S  = mask(score_mod(scale * Q K^T))    [16, kStepRows]
//   m' = rowmax(S) if that is well above m, and otherwise m
//   P  = exp(S - m')
//   l  = l * exp(m - m') + rowsum(P)
//   O  = O * exp(m - m') + dropout(P) V
//
// As in FlashAttention-4, m lags the max, so that most steps rescale nothing. At the end,
// out = weight_scale * O / l, and the log-sum-exp is m + log(l). A sink is one more term of l.
// Without Spec::kSoftmax, P = silu(S) and nothing is normalised, as in HSTU.
#pragma once

#include "templates/ops/jagged_attention/query_total.cuh"
#include "templates/ops/jagged_attention/score_block.cuh"
#include "templates/ops/jagged_attention/silu.cuh"
#include "templates/ops/jagged_attention/tiles.cuh"

namespace kiln::device {

// Whole warps call its methods. `row` is the position of the warp's first query in its segment.
template <class Spec>
class TileSoftmax {
 public:
  using Scores = Fragment<Spec::kStepRows>;
  using Out = Fragment<Spec::kValueSize>;

  TileSoftmax() = default;

  KILN_DEVICE TileSoftmax(const AttentionArguments& arguments, const Job& job, int row) {
#pragma unroll
    for (int half = 0; Spec::kDropout && half < 2; ++half) {
      dropout_words_[half] =
          dropout_word(arguments, job.resident.start + FragmentCoord{row}.own_row(half), job.head);
    }
  }

  // The largest score that this thread has in each of its two rows.
  struct Tops {
    float values[2];
  };

  // Turns Q K^T into S, or without a softmax into P.
  KILN_DEVICE static Tops prepare(const ScoreBlock<Spec>& block, Scores& scores) {
    block.modify(scores, [&](int half, int j, float score, float /*derivative*/) {
      scores.at(half, j) = Spec::kSoftmax ? score : silu(score);
    });
    block.hide(scores, Spec::kSoftmax ? -infinity() : 0);
    return {{top_of(scores, 0), top_of(scores, 1)}};
  }

  // Turns those into P, and rescales O, to which P V is then to be added. It calls await_out()
  // before it touches O. The call is within the branch, as ptxas would move one before it above the
  // max.
  template <class AwaitOut>
  KILN_DEVICE void weigh(const AttentionArguments& arguments, const ScoreBlock<Spec>& block,
                         const Tops& tops, Scores& scores, Out& out, AwaitOut await_out) {
    if constexpr (Spec::kSoftmax) {
      const float unit = to_log2<Spec>(arguments);
      if (ballot(is_far(0, tops.values[0], unit) || is_far(1, tops.values[1], unit) ||
                 is_shifted_)) {
        await_out();
        follow_max(tops, unit, scores, out);
      }
      await_out();
#pragma unroll
      for (int i = 0; i < 2 * Scores::kPerRow; ++i) {
        scores.sums[i] = fast_exp2(multiply_add(scores.sums[i], unit, -offsets_[i / 2 % 2]));
        sums_[i / 2 % 2] += scores.sums[i];
      }
    }
#pragma unroll
    for (int i = 0; Spec::kDropout && i < 2 * Scores::kPerRow; ++i) {
      if (!survives(arguments.dropout, dropout_words_[i % 2], block.key_position(i % 2, i / 2)))
        scores.at(i % 2, i / 2) = 0;
    }
  }

  // Writes the output, the statistics and the log-sum-exp.
  KILN_DEVICE void finish(const AttentionArguments& arguments, const Job& job, int row, Out& out,
                          WarpBuffer& buffer) const {
    if constexpr (Spec::kSoftmax) {
      normalise(arguments, job, row, out);
    } else {
      scale_rows(out, arguments.weight_scale, arguments.weight_scale);
    }
    write_result<Spec>(out, buffer, arguments.results[0], job, row);
  }

  // Turns O into the output, and writes the statistics and the log-sum-exp.
  KILN_DEVICE void normalise(const AttentionArguments& arguments, const Job& job, int row,
                             Out& out) const {
    // A row's four lanes take the two rows alternately.
    const int half = lane_index() % 2;
    const float pair_sum =
        (half == 0 ? sums_[0] : sums_[1]) + shuffle_xor(half == 0 ? sums_[1] : sums_[0], 1);
    const QueryTotal<Spec> total(
        arguments, query_in_row<Spec>(arguments, FragmentCoord{row}.own_row(half), job.head),
        half == 0 ? references_[0] : references_[1], pair_sum + shuffle_xor(pair_sum, 2));
    if (lane_index() % 4 < 2) total.write_statistics(job.resident);
    const float own = total.factor();
    const float other = shuffle_xor(own, 1);
    scale_rows(out, half == 0 ? own : other, half == 0 ? other : own);
  }

  // A row's m and l, for a job that has only some of its keys.
  KILN_DEVICE FloatPair state(int half) const {
    return {references_[half], sum_lanes<4>(sums_[half])};
  }

 private:
  // How far the max may rise above the reference, in base 2. Weights then fit in fp16.
  static constexpr float kSlack = 4;

  // In several chains, as one would wait for each comparison.
  KILN_DEVICE static float top_of(Scores& scores, int half) {
    constexpr int kChains = 4;
    auto tops = scores.template run<kChains>(half, 0);
#pragma unroll
    for (int j = kChains; j < Scores::kPerRow; ++j)
      tops[j % kChains] = fmax(tops[j % kChains], scores.at(half, j));
    return fmax(fmax(tops[0], tops[1]), fmax(tops[2], tops[3]));
  }

  KILN_DEVICE static void scale_rows(Out& out, float upper, float lower) {
#pragma unroll
    for (int i = 0; i < 2 * Out::kPerRow; ++i) out.sums[i] *= i / 2 % 2 == 0 ? upper : lower;
  }

  KILN_DEVICE bool is_far(int half, float top, float unit) const {
    return (top - references_[half]) * unit > kSlack;
  }

  // Each row decides for itself, so that its bits do not depend on its neighbours. It also
  // subtracts the shifts.
  KILN_DEVICE void follow_max(const Tops& tops, float unit, Scores& scores, Out& out) {
    float factors[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float top = reduce_lanes<4>(tops.values[half], fmax);
      const float reference = is_far(half, top, unit) ? top : references_[half];
      factors[half] = fast_exp2((references_[half] - reference) * unit);
      references_[half] = reference;
      offsets_[half] = Reference<Spec>{reference, unit}.offset();
      sums_[half] *= factors[half];
    }
    scale_rows(out, factors[0], factors[1]);
    const Reference<Spec> rows[] = {{references_[0], unit}, {references_[1], unit}};
    is_shifted_ = rows[0].is_huge() || rows[1].is_huge();
    if (ballot(is_shifted_) == 0) return;
#pragma unroll
    for (int i = 0; i < 2 * Scores::kPerRow; ++i) scores.sums[i] -= rows[i / 2 % 2].shift();
  }

  float references_[2] = {-kLargestFloat, -kLargestFloat};  // Not -inf, as -inf - -inf is NaN.
  float sums_[2] = {};                                      // This lane's part of each row's.
  float offsets_[2] = {};
  u32 dropout_words_[2] = {};
  bool is_shifted_ = true;  // Either row may be huge.
};

}  // namespace kiln::device
