// Block sparsity. A *step* is one tile of streamed rows, and a job skips the steps that lie outside
// its sliding window, or that interval arithmetic on mask_mod proves to be fully masked.
//
// A *slab* is the kSlabRows of a job's resident rows that one warp or warpgroup takes.
#pragma once

#include "templates/ops/jagged_attention/score_context.cuh"

namespace kiln::device {

struct alignas(8) Step {
  // The bits of `flags`. The first two are for slab 0, and those of the other slabs follow them.
  static constexpr u32 kMet = 1;         // Some score of the slab is within the window.
  static constexpr u32 kWhole = 1 << 8;  // Its scores need no mask, no shift and no negative scale.
  static constexpr u32 kUnmasked = 1 << 16;  // mask_mod is true for the whole tile.
  static constexpr u32 kLast = 1 << 17;
  static constexpr u32 kExists = 1 << 18;
  static constexpr u32 kShifted = 1 << 19;  // In a backward pass, some query has a shift.
  static constexpr u32 kSpoilt = 1 << 20;   // It has a bad page.

  int position;  // Of its first row.
  int query_head;
  u32 flags;

  // For the fused pass: the step's tile of dQ, and how many earlier tiles of keys add to it.
  u32 query_tile;
  u32 turn;

  KILN_DEVICE bool has(u32 flag, int slab = 0) const { return (flags & flag << slab) != 0; }
};

// Yields a job's steps, on a whole warp.
//
// A keys pass streams each tile of queries once for every head of its share of the group. All its
// jobs cut the queries into the same tiles and start from the last, so that under a causal mask
// they follow one another through the L2 cache.
template <class Spec>
class StepIterator {
 public:
  KILN_DEVICE StepIterator(const AttentionArguments& arguments, const Job& job)
      : arguments_(arguments), job_(job), first_head_(job.head) {
    Span seen = job.seen_from(arguments.window, job.position, Spec::kTileRows);
    if (seen.end <= seen.begin) return;
    if constexpr (Spec::kKeysResident) {
      const auto start_of = [&](int split) {
        return static_cast<u32>(arguments.group * split) / arguments.splits.count;
      };
      first_head_ = job.head * arguments.group + start_of(job.split);
      heads_ = start_of(job.split + 1) - start_of(job.split);
      seen.begin -= static_cast<u32>(seen.begin) % Spec::kStepRows;
    }
    if constexpr (Spec::kPaged) seen.begin &= -kBandRows;
    const u32 tiles = static_cast<u32>(seen.end - seen.begin - 1) / Spec::kStepRows + 1;
    place_ = {seen.begin + static_cast<int>(Spec::kKeysResident ? tiles - 1 : 0) * Spec::kStepRows};
    left_ = tiles * heads_;
    if (!Spec::kIsForward && Spec::kSoftmax && *arguments.has_shifts != 0)
      common_flags_ |= Step::kShifted;
    bound_slab();
    skip_hidden();
  }

  // Once there are none left, it gives an empty step that is the last.
  KILN_DEVICE Step next() {
    if (left_ == 0) return {0, first_head_, Step::kLast};
    const bool is_unmasked = !Spec::MaskMod::kIsUsed || (unmasked_ & 1) != 0;
    Step step = {place_.position, first_head_ + static_cast<int>(place_.head),
                 slab_flags(place_.position, is_unmasked) | (is_unmasked ? Step::kUnmasked : 0)};
    if constexpr (Spec::kIsFused) {
      step.query_tile =
          tile_number<Spec::kStepRows>(job_.segment, job_.streamed_start, step.position) *
              arguments_.query_heads +
          step.query_head;
      step.turn = turn_at(step.position);
    }
    advance();
    skip_hidden();
    step.flags |= common_flags_ | (left_ == 0 ? Step::kLast : 0);
    return step;
  }

 private:
  static constexpr int kSlabs = Spec::kTileRows / Spec::kSlabRows;
  static_assert(kSlabs <= 8);
  static constexpr int kStride = Spec::kKeysResident ? -Spec::kStepRows : Spec::kStepRows;

  struct Place {
    int position;
    u32 head;  // Counted from first_head_.
  };

  KILN_DEVICE void advance() {
    if (!Spec::kKeysResident || ++place_.head == heads_) place_ = {place_.position + kStride};
    --left_;
    --classified_;
    kept_ >>= 1;
    unmasked_ >>= 1;
  }

  KILN_DEVICE Place ahead(u32 steps) const {
    const u32 index = place_.head + steps;
    return {place_.position + static_cast<int>(index / heads_) * kStride, index % heads_};
  }

  // Moves on to a step that mask_mod may leave visible.
  KILN_DEVICE void skip_hidden() {
#pragma unroll 1
    while (Spec::MaskMod::kIsUsed && left_ > 0) {
      if (classified_ == 0) classify();
      const u32 hidden = kept_ == 0 ? classified_ : lowest_bit(kept_);
      if (hidden == 0) return;
      place_ = ahead(hidden);
      left_ -= hidden;
      classified_ -= hidden;
      kept_ >>= hidden % kWarpSize;
      unmasked_ >>= hidden % kWarpSize;
    }
  }

  // Bounds mask_mod over the next 32 steps, one in each lane.
  KILN_DEVICE void classify() {
    classified_ = min<u32>(left_, kWarpSize);
    Range shown = Range::of(0);
    if (lane_index() < classified_) {
      const auto [position, head] = ahead(lane_index());
      const Range resident = {job_.position,
                              min(job_.position + Spec::kTileRows, job_.resident.length) - 1};
      const Range streamed = {position, min(position + Spec::kStepRows, job_.streamed_length) - 1};
      const ScoreContext<Spec::kKeysResident> context{arguments_, job_,
                                                      first_head_ + static_cast<int>(head), 0, 0};
      shown = Spec::MaskMod::bound(context, Spec::kKeysResident ? streamed : resident,
                                   Spec::kKeysResident ? resident : streamed);
    }
    kept_ = ballot(shown.high != 0);
    unmasked_ = ballot(shown.low != 0);
  }

  // Lane s tests for Step::kMet in slab s, and lane 8 + s for Step::kWhole. Queries past the
  // segment's end are zeros and their results are dropped, so they need a mask only if an
  // expression would see them.
  KILN_DEVICE void bound_slab() {
    constexpr bool kMasksRows = Spec::kKeysResident || !Spec::kRawScores || Spec::MaskMod::kIsUsed;
    const int first = job_.position + lane_index() % 8 * Spec::kSlabRows;
    const int last = min(first + Spec::kSlabRows, job_.resident.length) - 1;
    if (lane_index() % 8 >= kSlabs || lane_index() >= 16) return;
    const Span top = job_.seen_from(arguments_.window, first);
    const Span bottom = job_.seen_from(arguments_.window, last);
    const bool is_usual = (common_flags_ & Step::kShifted) == 0 && arguments_.scale > 0;
    if (lane_index() < 8) {
      if (first <= last) passing_ = {top.begin - Spec::kStepRows + 1, bottom.end};
    } else if (is_usual && (!kMasksRows || last - first == Spec::kSlabRows - 1)) {
      passing_ = {bottom.begin, top.end - Spec::kStepRows + 1};
    }
  }

  KILN_DEVICE u32 slab_flags(int position, bool is_unmasked) const {
    return ballot(passing_.begin <= position && position < passing_.end) &
           (is_unmasked ? ~0U : Step::kWhole - 1);
  }

  // The first key whose window reaches `position` is in the first tile that takes the step.
  KILN_DEVICE u32 turn_at(int position) const {
    const Window& window = arguments_.window;
    if (window.aligns_ends) position += job_.resident.length - job_.streamed_length;
    const u32 first_key = max(position - window.after, 0);
    return static_cast<u32>(job_.position) / Spec::kTileRows - first_key / Spec::kTileRows;
  }

  const AttentionArguments& arguments_;
  const Job& job_;
  int first_head_;
  u32 heads_ = 1;
  u32 common_flags_ = Step::kExists;
  Place place_ = {};   // Of the next step.
  u32 left_ = 0;       // Counting that one.
  Span passing_ = {};  // The positions of the steps that pass this lane's test.

  // With a mask_mod, so many steps have a bit in the next two, from the lowest up.
  u32 classified_ = 0;
  u32 kept_ = 0;
  u32 unmasked_ = 0;
};

}  // namespace kiln::device
