// Turns a row of stored exponentials e into the operand of the gradient GEMMs, once its softmax
// denominator is known. Away from the target, G = e * p_factor / sum(e).
#pragma once

#include "templates/ops/linear_cross_entropy/slot.cuh"
#include "templates/ops/linear_cross_entropy/summary.cuh"

namespace kiln::device {

template <class Spec, class ThreadGroup>
class StoredGradient {
 public:
  KILN_DEVICE StoredGradient(const Slot<Spec>& slot, int index, const PackedRow& packed)
      : arguments_(slot.arguments),
        slot_(slot),
        index_(index),
        packed_(packed),
        entries_(static_cast<Element*>(arguments_.entries.data) +
                 index * arguments_.entries.stride) {}

  // Usually G is e times one factor, and only the target's entry is rewritten. For dW the factor is
  // folded into the packed input, and for dX FinishInputGradient applies it. Otherwise the whole
  // row is rewritten as G.
  KILN_DEVICE void finish(const SlotStatistics& statistics) {
    slot_.set_factors(packed_, statistics, 0, 1);
    const float inverse_sum = fast_exp2(-statistics.log_sum * kLog2E);
    if (arguments_.streams) return leave_factors(inverse_sum);
    float factor = packed_.p_factor * inverse_sum;
    const bool has_one_reference = statistics.reference == packed_.target_logit;
    if (!Spec::kSmoothed && has_one_reference && is_safe(factor)) {
      if constexpr (Spec::kClassifierGradient) scale_input(factor);
    } else {
      write_gradient();
      factor = 1;
    }
    // The thread that may have rewritten the target's vector goes on, so the stores are ordered.
    if (ThreadGroup::member() != max(packed_.target, 0) / kVector % ThreadGroup::kSize) return;
    arguments_.packed_rows[index_].row_factor = factor;
    if (packed_.target >= 0)
      Pack<Element, 1>::round({packed_.target_entry / factor}).store(entries_ + packed_.target);
  }

 private:
  using Element = typename Spec::Element;
  static constexpr int kVector = kWidestAccess / sizeof(Element);

  // When streaming, the dX GEMM has consumed the entries already. FinishInputGradient applies
  // these.
  KILN_DEVICE void leave_factors(float inverse_sum) const {
    if (ThreadGroup::member() != 0) return;
    PackedRow& row = arguments_.packed_rows[index_];
    row.row_factor = inverse_sum;
    row.p_factor = packed_.p_factor;
    row.target_entry = packed_.target_entry;
  }

  // The scaled input must not underflow, nor the target's entry overflow.
  KILN_DEVICE bool is_safe(float factor) const {
    const float size = fmax(factor, -factor);
    return size > 0x1p-90F && fmax(packed_.target_entry, -packed_.target_entry) < size * 0x1p80F;
  }

  KILN_DEVICE void scale_input(float factor) const {
    Element* input = static_cast<Element*>(arguments_.packed_input.data) +
                     index_ * arguments_.packed_input.stride;
#pragma unroll 4
    for (int first = ThreadGroup::member() * kVector; first < arguments_.features;
         first += ThreadGroup::kSize * kVector) {
      const auto x = Pack<Element, kVector>::load(input + first).unpack();
      Pack<Element, kVector>::round(x.generate([&](int i) {
        return factor * x[i];
      })).store(input + first);
    }
  }

  KILN_DEVICE void write_gradient() const {
    const Softmax softmax{packed_.scale, packed_.reference, packed_.log_sum};
    const float smoothing = Spec::kSmoothed ? arguments_.slots.label_smoothing : 0;
    const float floor =
        packed_.q_factor * smoothing / static_cast<float>(arguments_.slots.target_limit);
    rewrite_entries<Element, ThreadGroup>(
        arguments_, index_, [&](int first, float reference, const Floats<kVector>& powers) {
          const float factor = packed_.p_factor * softmax.probability(reference);
          constexpr bool kWeighted = Spec::kSmoothed && Spec::kWeighted;
          const auto weights = kWeighted ? load_floats<kVector>(arguments_.class_weights + first)
                                         : Floats<kVector>{};
          return powers.generate([&](int i) {
            return multiply_add(factor, powers[i], kWeighted ? -floor * weights[i] : -floor);
          });
        });
  }

  const LinearArguments& arguments_;
  const Slot<Spec>& slot_;
  int index_;
  PackedRow packed_;
  Element* entries_;
};

}  // namespace kiln::device
