// Block sparsity. A *step* is one tile of streamed rows, and a job skips the steps that lie outside
// its sliding window, or that interval arithmetic on mask_mod proves to be fully masked.
#pragma once

#include "templates/ops/jagged_attention/score_context.cuh"

namespace kiln::device {

struct Step {
  int position;  // Of its first row. Negative if there is no such step.
  int query_head;
  bool is_unmasked;  // mask_mod is true for the whole tile.

  KILN_DEVICE bool exists() const { return position >= 0; }

  KILN_DEVICE bool meets(const Span& span, int rows) const {
    return position < span.end && position + rows > span.begin;
  }
};

// Yields a job's steps, on a whole warp. It classifies 32 at a time, one in each lane.
template <class Spec>
class StepIterator {
 public:
  KILN_DEVICE StepIterator(const AttentionArguments& arguments, const Job& job)
      : arguments_(arguments),
        job_(job),
        seen_(job.seen_from(arguments.window, job.position, Spec::kTileRows)),
        first_(seen_.begin - kRowsAtOnce),
        head_(Spec::kKeysResident ? job.head * arguments.group : job.head) {}

  KILN_DEVICE Step next() {
#pragma unroll 1
    while (kept_ == 0) {
      if (!advance()) return {-1};
      classify();
    }
    const int lane = lowest_bit(kept_);
    kept_ &= kept_ - 1;
    return {first_ + lane * Spec::kStepRows, head_, (unmasked_ >> lane & 1) != 0};
  }

 private:
  static constexpr int kRowsAtOnce = kWarpSize * Spec::kStepRows;

  // With GQA, the keys pass streams the rows once for each query head of the group.
  KILN_DEVICE bool advance() {
    first_ += kRowsAtOnce;
    if (first_ < seen_.end) return true;
    first_ = seen_.begin;
    return Spec::kKeysResident && first_ < seen_.end &&
           ++head_ < (job_.head + 1) * arguments_.group;
  }

  KILN_DEVICE void classify() {
    const int position = first_ + lane_index() * Spec::kStepRows;
    const Range resident = {job_.position,
                            min(job_.position + Spec::kTileRows, job_.resident.length) - 1};
    const Range streamed = {position, min(position + Spec::kStepRows, seen_.end) - 1};
    Range shown = Range::of(0);
    if (position < seen_.end) {
      const ScoreContext<Spec::kKeysResident> context{arguments_, job_, head_, 0, 0};
      shown = Spec::MaskMod::bound(context, Spec::kKeysResident ? streamed : resident,
                                   Spec::kKeysResident ? resident : streamed);
    }
    kept_ = ballot(shown.high != 0);
    unmasked_ = ballot(shown.low != 0);
  }

  const AttentionArguments& arguments_;
  const Job& job_;
  Span seen_;
  int first_;  // Lane 0's position.
  int head_;
  u32 kept_ = 0;
  u32 unmasked_ = 0;
};

}  // namespace kiln::device
