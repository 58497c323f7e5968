// Turns a row of stored exponentials into what the gradient products need.
#pragma once

#include "templates/linear_cross_entropy/slot.cuh"
#include "templates/linear_cross_entropy/summary.cuh"

namespace kiln::device {

template <class Spec, class Team>
class StoredGradient {
 public:
  KILN_DEVICE StoredGradient(const Slot<Spec>& slot, int index, const PackedRow& packed)
      : arguments_(slot.arguments),
        slot_(slot),
        index_(index),
        packed_(packed),
        entries_(static_cast<Element*>(arguments_.entries.data) +
                 index * arguments_.entries.stride) {}

  // Usually one factor makes the row right. It goes into the packed input for the classifier's
  // gradient, and FinishInputGradient applies it to the input's.
  KILN_DEVICE void finish(const SlotStatistics& statistics) {
    slot_.set_factors(packed_, statistics, 0, 1);
    float factor = packed_.p_factor * fast_exp2(-statistics.log_sum * kLog2E);
    const bool has_one_reference = statistics.reference == packed_.target_logit;
    if (!Spec::kSmoothed && has_one_reference && is_safe(factor)) {
      if constexpr (Spec::kClassifierGradient) scale_input(factor);
    } else {
      rewrite_entries();
      factor = 1;
    }
    // The member that would have rewritten it, so that the two stores are in order.
    if (Team::member() != greater(packed_.target, 0) / kVector % Team::kSize) return;
    arguments_.packed_rows[index_].row_factor = factor;
    if (packed_.target >= 0)
      Pack<Element, 1>::round({packed_.target_entry / factor}).store(entries_ + packed_.target);
  }

 private:
  using Element = typename Spec::Element;
  static constexpr int kVector = kWidestAccess / sizeof(Element);

  // The scaled input must not underflow, nor the target's entry overflow.
  KILN_DEVICE bool is_safe(float factor) const {
    const float size = larger(factor, -factor);
    return size > 0x1p-90F && larger(packed_.target_entry, -packed_.target_entry) < size * 0x1p80F;
  }

  KILN_DEVICE void scale_input(float factor) const {
    Element* input = static_cast<Element*>(arguments_.packed_input.data) +
                     index_ * arguments_.packed_input.stride;
#pragma unroll 4
    for (int first = Team::member() * kVector; first < arguments_.features;
         first += Team::kSize * kVector) {
      const auto x = Pack<Element, kVector>::load(input + first).unpack();
      Pack<Element, kVector>::round(x.generate([&](int i) {
        return factor * x[i];
      })).store(input + first);
    }
  }

  KILN_DEVICE void rewrite_entries() const {
    const Softmax softmax{packed_.scale, packed_.reference, packed_.log_sum};
    const float smoothing = Spec::kSmoothed ? arguments_.slots.label_smoothing : 0;
    const float floor =
        packed_.q_factor * smoothing / static_cast<float>(arguments_.slots.valid_classes);
#pragma unroll 4
    for (int first = Team::member() * kVector; first < arguments_.slots.valid_classes;
         first += Team::kSize * kVector) {
      const float reference =
          StoredSummary<Spec>(arguments_, first / arguments_.tile_columns, index_).reference();
      const float factor = packed_.p_factor * softmax.probability(reference);
      const auto powers = Pack<Element, kVector>::load(entries_ + first).unpack();
      constexpr bool kWeighted = Spec::kSmoothed && Spec::kWeighted;
      const auto weights =
          kWeighted ? load_floats<kVector>(arguments_.class_weights + first) : Floats<kVector>{};
      Pack<Element, kVector>::round(powers.generate([&](int i) {
        return multiply_add(factor, powers[i], kWeighted ? -floor * weights[i] : -floor);
      })).store(entries_ + first);
    }
  }

  const LinearArguments& arguments_;
  const Slot<Spec>& slot_;
  int index_;
  PackedRow packed_;
  Element* entries_;
};

}  // namespace kiln::device
