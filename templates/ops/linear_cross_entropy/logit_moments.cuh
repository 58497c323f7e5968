// Two statistics of a row that only logs and weightings ask for. With z after softcap and
// temperature, and p its softmax:
//
//   mean_logit = sum(z) / classes,   log_sum_sq_probs = ln sum(p^2) = lse(2 z) - 2 lse(z)
//
// They follow the RowSummary in each tile's words, and unlike it they include the target.
#pragma once

#include "templates/ops/linear_cross_entropy/arguments.h"
#include "templates/softmax/online_softmax.cuh"

namespace kiln::device {

template <class Spec>
class LogitMoments {
 public:
  static constexpr bool kWanted = Spec::kMeanLogit || Spec::kSumsSquares;

  KILN_DEVICE explicit LogitMoments(float scale) : doubled_(2 * scale) {}

  // is_class(i) is false for the columns past the last class.
  template <int kCount, class IsClass>
  KILN_DEVICE void add(const Floats<kCount>& logits, IsClass is_class) {
    if constexpr (Spec::kMeanLogit)
      sum_ += logits.generate([&](int i) { return is_class(i) ? logits[i] : 0; }).sum();
    if constexpr (Spec::kSumsSquares) {
      const auto z = logits.generate([&](int i) { return is_class(i) ? logits[i] : -infinity(); });
      doubled_.expect(z.max());
      doubled_.add(z, {});
    }
  }

  KILN_DEVICE void merge(const LogitMoments& other) {
    sum_ += other.sum_;
    if constexpr (Spec::kSumsSquares) doubled_.merge(other.doubled_);
  }

  template <int kLanes>
  KILN_DEVICE void merge_lanes() {
    if constexpr (Spec::kMeanLogit) sum_ = sum_lanes<kLanes>(sum_);
    if constexpr (Spec::kSumsSquares) doubled_.template merge_lanes<kLanes>();
  }

  template <class Visit>
  KILN_DEVICE void for_each_word(Visit visit) {
    if constexpr (Spec::kMeanLogit) visit(sum_);
    if constexpr (Spec::kSumsSquares) doubled_.for_each_word(visit);
  }

  // On one thread, once every tile is merged.
  KILN_DEVICE void write(const LinearArguments& arguments, i64 slot, const Softmax& softmax) const {
    if constexpr (Spec::kMeanLogit) {
      arguments.mean_logit[slot] =
          sum_ * softmax.scale / static_cast<float>(arguments.slots.valid_classes);
    }
    if constexpr (Spec::kSumsSquares) {
      const Softmax doubled = doubled_.softmax();
      arguments.log_sum_sq_probs[slot] = 2 * softmax.log_probability(doubled.max) + doubled.log_sum;
    }
  }

 private:
  float sum_ = 0;
  OnlineSoftmax<false, false> doubled_;
};

}  // namespace kiln::device
