// Applies score_mod and the masks (segment ends, sliding window and mask_mod) to a warp's block of
// scores: 16 resident rows by kStepRows streamed ones, in the layout of an mma accumulator.
#pragma once

#include "templates/gemm/fragment.cuh"
#include "templates/mask_primitives.cuh"
#include "templates/ops/jagged_attention/steps.cuh"

namespace kiln::device {

template <class Spec>
class ScoreBlock {
 public:
  using Scores = Fragment<Spec::kStepRows>;
  using Context = ScoreContext<Spec::kKeysResident>;

  // `row` is the position of the warp's first resident row in its segment, and is in `slab`.
  KILN_DEVICE ScoreBlock(const AttentionArguments& arguments, const Job& job, int row, int slab,
                         const Step& step)
      : arguments_(arguments),
        job_(job),
        coord_{row, step.position},
        head_(step.query_head),
        has_shifts_(step.has(Step::kShifted)),
        is_whole_(step.has(Step::kWhole, slab)),
        is_spoilt_(Spec::kPaged && step.has(Step::kSpoilt)) {
    if (is_whole_) return;
    visible_[0] = in_window(resident(0).position);
    visible_[1] = in_window(resident(1).position);
    if (Spec::MaskMod::kIsUsed && !step.has(Step::kUnmasked)) apply_mask_mod();
  }

  KILN_DEVICE bool has_shifts() const { return !is_whole_ && has_shifts_; }

  KILN_DEVICE int key_position(int half, int j) const {
    return Spec::kKeysResident ? coord_.own_row(half) : coord_.own_column(j);
  }

  // Calls visit(half, j, modified score, score_mod's derivative) for each of this thread's elements
  // of Q K^T. In a backward pass, visit returns the modified score's gradient, for the captures'
  // gradients. The scores are in the units that row_stats.cuh describes.
  template <class Visit>
  KILN_DEVICE void modify(Scores& raw_scores, Visit visit) const {
    if (Spec::kRawScores && !is_whole_ && !(arguments_.scale > 0)) {
#pragma unroll
      for (float& score : raw_scores.sums) score *= arguments_.scale;
    }
    evaluate<typename Spec::ScoreMod>([&](int half, int j) { return raw_scores.at(half, j); },
                                      visit);
  }

  // Overwrites the masked scores with `value`, and after a bad page the others with NaN.
  KILN_DEVICE void hide(Scores& scores, float value) const {
    if (is_spoilt_) {
#pragma unroll
      for (float& score : scores.sums) score = not_a_number();
    }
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

  // An expression computes what depends on the head alone once for each part.
  static constexpr int kParts = Spec::kPacksHeads ? 2 : 1;

  KILN_DEVICE Query resident(int half) const {
    return query_in_row<Spec>(arguments_, coord_.own_row(half), head_);
  }

  KILN_DEVICE bool is_visible(int half, int j) const { return (visible_[half] >> j & 1) != 0; }

  // Bit j is set if this thread's j-th column lies before `position`.
  KILN_DEVICE u32 columns_before(int position) const {
    const u32 distance = max(position - coord_.own_column(0), 0);
    const u32 count = distance / 8 * 2 + min(distance % 8, 2U);
    return count >= 32 ? ~0U : (1U << count) - 1;
  }

  KILN_DEVICE u32 in_window(int row) const {
    const Span seen = job_.seen_from(arguments_.window, row, 1);
    return columns_before(seen.end) & ~columns_before(seen.begin);
  }

  KILN_DEVICE void apply_mask_mod() {
    u32 shown[2] = {};
    evaluate<typename Spec::MaskMod>(
        [](int /*half*/, int /*j*/) { return 0.0F; },
        [&](int half, int j, bool holds) { set_bit_if(shown[half], j, holds); });
    visible_[0] &= shown[0];
    visible_[1] &= shown[1];
  }

  KILN_DEVICE Context context_at(int half, int j, float score) const {
    const u32 visible = half == 0 ? visible_[0] : visible_[1];
    return {arguments_,
            job_,
            resident(half).head,
            resident(half).position,
            coord_.own_column(j),
            score,
            Spec::kRawScores ? 1 : arguments_.scale,
            (visible >> j & 1) != 0};
  }

  // Only the forward pass reports bad subscripts, as the backward passes would find the same ones.
  // Recording which one was bad costs more than the read, so it just sets a flag, and a slow second
  // evaluation finds the subscript. That one has no scores, so reads that depend on them record at
  // once.
  template <class Expression, class ScoreAt, class Visit>
  KILN_DEVICE void evaluate(ScoreAt score_at, Visit visit) const {
    BadIndex bad_index;
    bool maybe_bad_index = false;
    const auto watched = [&](Context context) {
      if (Spec::kIsForward && Expression::kReadsByScore) context.bad_index = &bad_index;
      if (Spec::kIsForward && !Expression::kReadsByScore)
        context.maybe_bad_index = &maybe_bad_index;
      return context;
    };
#pragma unroll
    for (int part = 0; part < kParts; ++part) {
      Expression::apply(watched(part_context(part)), [&](auto compute) {
#pragma unroll
        for (int i = 0; i < 2 * Scores::kPerRow; ++i) {
          const int half = i / 2 % 2;
          const int j = i / 4 * 2 + i % 2;
          if (half % kParts != part) continue;
          compute(watched(context_at(half, j, score_at(half, j))),
                  [&](auto... values) { return visit(half, j, values...); });
        }
      });
    }
    if constexpr (Spec::kIsForward) {
      if (maybe_bad_index) bad_index = find_bad_index<Expression>();
    }
    if (bad_index.query >= 0) {
      report_fault(arguments_.fault, FaultKind::kSubscript, job_.resident.start + bad_index.query,
                   bad_index.subscript);
    }
  }

  // The context for values that are invariant over a part. It is visible if any of this thread's
  // scores there is.
  KILN_DEVICE Context part_context(int part) const {
    const u32 visible = kParts == 1 ? visible_[0] | visible_[1] : visible_[part];
    Context context = context_at(kParts == 1 ? visible_[0] == 0 : part, 0, 0);
    context.is_visible = visible != 0;
    return context;
  }

  template <class Expression>
  KILN_DEVICE BadIndex find_bad_index() const {
    BadIndex bad_index;
    const auto watched = [&](Context context) {
      context.bad_index = &bad_index;
      return context;
    };
#pragma unroll
    for (int part = 0; part < kParts; ++part) {
      Expression::apply(watched(part_context(part)), [&](auto compute) {
#pragma unroll 1
        for (int i = part; i < 2 * Scores::kPerRow; i += kParts)
          compute(watched(context_at(i % 2, i / 2, 0)), [](auto... /*values*/) {});
      });
    }
    return bad_index;
  }

  const AttentionArguments& arguments_;
  const Job& job_;
  FragmentCoord coord_;
  int head_;
  bool has_shifts_;
  bool is_whole_;
  bool is_spoilt_;
  u32 visible_[2] = {~0U, ~0U};  // A bit mask over j for each of this thread's two rows.
};

}  // namespace kiln::device
