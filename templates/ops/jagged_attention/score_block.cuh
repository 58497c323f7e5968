// The scores of a warp's 16 own rows in one step: which are visible, and what score_mod makes them.
#pragma once

#include "templates/gemm/fragment.cuh"
#include "templates/ops/jagged_attention/steps.cuh"

namespace kiln::device {

template <class Spec>
class ScoreBlock {
 public:
  using Scores = Fragment<Spec::kStepRows>;
  using Site = ScoreContext<Spec::kOwnsKeys>;

  // What turns a difference of modified scores into a power of 2. With no score_mod to see them,
  // scores are in those units from the start.
  static constexpr float kToLog2 = Spec::kInLog2 ? 1 : kLog2E;

  // `row` is the position of the warp's first.
  KILN_DEVICE ScoreBlock(const AttentionArguments& arguments, const Job& job, int row,
                         const Step& step)
      : arguments_(arguments), job_(job), place_{row, step.position}, head_(step.query_head) {
    const bool is_unmasked = step.is_unmasked || !Spec::MaskMod::kIsUsed;
    is_whole_ = is_unmasked && row + kFragmentRows <= job.own.length &&
                job.seen_from(arguments.band, row + kFragmentRows - 1).begin <= step.position &&
                job.seen_from(arguments.band, row).end >= step.position + Spec::kStepRows;
    if (is_whole_) return;
    visible_[0] = in_band(place_.own_row(0));
    visible_[1] = in_band(place_.own_row(1));
    if (!is_unmasked) apply_mask_mod();
  }

  KILN_DEVICE int key_position(int half, int j) const {
    return Spec::kOwnsKeys ? place_.own_row(half) : place_.own_column(j);
  }

  // Calls visit(half, j, the modified score, its derivative by the scaled one) for each product. A
  // backward pass returns the modified score's gradient, from which the captures get theirs.
  template <class Visit>
  KILN_DEVICE void modify(Scores& products, Visit visit) const {
    const float scale = arguments_.scale * (kLog2E / kToLog2);
    evaluate<typename Spec::ScoreMod>([&](int half, int j) { return products.at(half, j) * scale; },
                                      visit);
  }

  // Puts `value` wherever a score is not visible.
  KILN_DEVICE void hide(Scores& scores, float value) const {
    if (is_whole_) return;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
#pragma unroll
      for (int j = 0; j < Scores::kPerRow; ++j) {
        if (!is_visible(half, j)) scores.at(half, j) = value;
      }
    }
  }

 private:
  static_assert(Scores::kPerRow <= 32);

  KILN_DEVICE bool is_visible(int half, int j) const { return (visible_[half] >> j & 1) != 0; }

  // Bit j is set if this thread's j-th column lies before `position`.
  KILN_DEVICE u32 columns_before(int position) const {
    const u32 distance = max(position - place_.own_column(0), 0);
    const u32 count = distance / 8 * 2 + min(distance % 8, 2U);
    return count >= 32 ? ~0U : (1U << count) - 1;
  }

  KILN_DEVICE u32 in_band(int row) const {
    const Span seen = job_.seen_from(arguments_.band, row, 1);
    return columns_before(seen.end) & ~columns_before(seen.begin);
  }

  KILN_DEVICE void apply_mask_mod() {
    u32 shown[2] = {};
    evaluate<typename Spec::MaskMod>(
        [](int /*half*/, int /*j*/) { return 0.0F; },
        [&](int half, int j, bool holds) { shown[half] |= u32{holds} << j; });
    visible_[0] &= shown[0];
    visible_[1] &= shown[1];
  }

  KILN_DEVICE Site site_at(int half, int j, float score) const {
    const u32 visible = half == 0 ? visible_[0] : visible_[1];
    return {arguments_,
            job_,
            head_,
            place_.own_row(half),
            place_.own_column(j),
            score,
            (visible >> j & 1) != 0};
  }

  // The forward pass alone reports bad subscripts, as the others would find the same ones. Noting
  // which it was costs more than the read, so that waits for a second look, unless it takes scores.
  template <class Expression, class ScoreAt, class Visit>
  KILN_DEVICE void evaluate(ScoreAt score_at, Visit visit) const {
    Stray stray;
    bool may_stray = false;
    const auto watched = [&](Site site) {
      if (Spec::kIsForward && Expression::kReadsByScore) site.stray = &stray;
      if (Spec::kIsForward && !Expression::kReadsByScore) site.may_stray = &may_stray;
      return site;
    };
    Expression::apply(watched(site_of_block()), [&](auto compute) {
#pragma unroll
      for (int i = 0; i < 2 * Scores::kPerRow; ++i) {
        const int half = i / 2 % 2;
        const int j = i / 4 * 2 + i % 2;
        compute(watched(site_at(half, j, score_at(half, j))),
                [&](auto... values) { return visit(half, j, values...); });
      }
    });
    if constexpr (Spec::kIsForward) {
      if (may_stray) stray = find_stray<Expression>();
    }
    if (stray.query >= 0) {
      report_fault(arguments_.fault, FaultKind::kSubscript, job_.own.start + stray.query,
                   stray.subscript);
    }
  }

  // For what is the same throughout the block. It is visible if any of this thread's scores is.
  KILN_DEVICE Site site_of_block() const {
    Site site = site_at(visible_[0] == 0, 0, 0);
    site.is_visible = (visible_[0] | visible_[1]) != 0;
    return site;
  }

  template <class Expression>
  KILN_DEVICE Stray find_stray() const {
    Stray stray;
    const auto watched = [&](Site site) {
      site.stray = &stray;
      return site;
    };
    Expression::apply(watched(site_of_block()), [&](auto compute) {
#pragma unroll 1
      for (int i = 0; i < 2 * Scores::kPerRow; ++i)
        compute(watched(site_at(i % 2, i / 2, 0)), [](auto... /*values*/) {});
    });
    return stray;
  }

  const AttentionArguments& arguments_;
  const Job& job_;
  FragmentCoord place_;
  int head_;
  bool is_whole_;
  u32 visible_[2] = {~0U, ~0U};  // For each of this thread's rows, by j.
};

}  // namespace kiln::device
