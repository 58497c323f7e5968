// What the first pass reduces a row to: online softmax statistics, the argmax and the target's
// rank.
#pragma once

#include "templates/common/thread_group.cuh"
#include "templates/softmax/online_softmax.cuh"
#include "templates/softmax/ranking.cuh"
#include "templates/softmax/row_target.cuh"

namespace kiln::device {

template <class Spec>
struct RowSummary {
  OnlineSoftmax<Spec::kEntropy, RowTarget<Spec>::kHasSpread> sums;
  // Not reduced. It is carried along so that its load completes before the reduction does, after
  // which the logits may be overwritten.
  float target_logit;
  int above_target = 0;
  Ranked best = {};

  // Classes are ranked by their raw logits. Softcap keeps their order, but would round some to
  // ties.
  template <int kCount>
  KILN_DEVICE void rank(const Chunk<kCount>& chunk) {
    if constexpr (Spec::kArgmax) best = max(best, Ranked::best_of(chunk));
    if constexpr (Spec::kRank) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) above_target += chunk.values[i] > target_logit ? 1 : 0;
    }
  }

  // Ranks start at 1. No logit compares above a NaN, but a NaN's rank is 0.
  KILN_DEVICE int rank_of(float logit) const { return logit == logit ? above_target + 1 : 0; }

  KILN_DEVICE void merge(const RowSummary& other) {
    sums.merge(other.sums);
    best = max(best, other.best);
    above_target += other.above_target;
  }

  // For serialising: calls visit(float&) for each word, apart from the target's logit.
  template <class Visit>
  KILN_DEVICE void for_each_word(Visit visit) {
    sums.for_each_word(visit);
    if constexpr (Spec::kArgmax) {
      auto halves = bit_cast<FloatPair>(best);
      visit(halves.low);
      visit(halves.high);
      best = bit_cast<Ranked>(halves);
    }
    if constexpr (Spec::kRank) {
      float bits = float_from_bits(above_target);
      visit(bits);
      above_target = static_cast<int>(bits_of(bits));
    }
  }

  template <int kLanes, bool kSharesMax = false>
  KILN_DEVICE void merge_lanes() {
    sums.template merge_lanes<kLanes, kSharesMax>();
    if constexpr (Spec::kArgmax) {
      best = reduce_lanes<kLanes>(best, [](Ranked a, Ranked b) { return max(a, b); });
    }
    if constexpr (Spec::kRank) above_target = sum_lanes<kLanes>(above_target);
  }
};

}  // namespace kiln::device
