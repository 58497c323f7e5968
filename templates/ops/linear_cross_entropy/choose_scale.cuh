// Loss scaling for fp16: finds the power of two that brings a bound on the logits' gradient G just
// within fp16's range, so that small entries keep their bits whatever the upstream gradient.
//
//   entry_scale = 2^(14 - floor(log2(the largest bound on |G| of any slot)))
//
// One block, whose threads stride over the slots. The gradient GEMMs' results are scaled back.
#pragma once

#include "templates/common/thread_group.cuh"
#include "templates/ops/linear_cross_entropy/slot.cuh"

namespace kiln::device {

template <class Spec>
class ChooseScale {
 public:
  using Arguments = LinearArguments;

  KILN_DEVICE static void run(const Arguments& arguments) {
    pdl_prologue();
    const GroupReduction<ThreadGroup<Spec::kThreads, Spec::kThreads>, Bound> reduction;
    Bound bound;
#pragma unroll 1
    for (u32 number = thread_index(); number < arguments.slots.shape.rows;
         number += Spec::kThreads) {
      const Slot<Spec> slot(arguments, {arguments.slots.shape, number});
      if (!slot.index.ignored()) bound.value = fmax(bound.value, bound_of(slot));
    }
    bound = reduction.finish(bound);
    if (thread_index() != 0) return;
    const int exponent = static_cast<int>(bits_of(bound.value) >> kFractionBits) - kBias;
    const int shift = max(-100, min(100, kTopExponent - exponent));
    arguments.state->entry_scale = float_from_bits((kBias + shift) << kFractionBits);
    arguments.state->inverse_entry_scale = float_from_bits((kBias - shift) << kFractionBits);
  }

 private:
  static constexpr int kFractionBits = 23;
  static constexpr int kBias = 127;
  static constexpr int kTopExponent = 14;

  // A floor on the probabilities in the bound, which keeps the scaled factors within fp32.
  static constexpr float kMinShare = 0x1p-60F;

  struct Bound {
    float value = 0;

    template <int kLanes>
    KILN_DEVICE void merge_lanes() {
      value = reduce_lanes<kLanes>(value, [](float a, float b) { return fmax(a, b); });
    }
  };

  KILN_DEVICE static float size(float x) { return fmax(x, -x); }

  // Bounds |G| over a slot, using p <= 1 - p[target] for every other class. A slot whose gradient
  // is not finite anyway is left out, so that it does not flush the others to zero.
  KILN_DEVICE static float bound_of(const Slot<Spec>& slot) {
    const CrossEntropyArguments& slots = slot.arguments.slots;
    const SlotStatistics statistics = slot.arguments.statistics[slot.row.number()];
    const float entropy = Spec::kEntropyGradient ? slots.entropy[slot.row.number()] : 0;
    PackedRow packed{.target = slot.index.column(),
                     .scale = inverse_temperature<Spec>(slots, slot.row, false)};
    slot.set_factors(packed, statistics, entropy, 1);
    const float others = -exp_minus_one(statistics.target_log_probability);
    // Bounds -p ln p, which rises with p as far as 1/e. ln(kMinShare) is above -42.
    const float minus_p_log_p = min(1.0F, 42 * (others + kMinShare));
    const float spread = statistics.mass - slot.target().spike();
    const float bound =
        size(packed.p_factor) * (others + kMinShare) + size(packed.log_factor) * minus_p_log_p +
        size(packed.q_factor) * (size(spread) + kMinShare) + size(packed.target_entry);
    return bound <= kLargestFloat ? bound : 0;
  }
};

}  // namespace kiln::device
