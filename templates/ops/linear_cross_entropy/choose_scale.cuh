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

// Bound::of(slot) bounds |G| over a slot.
template <class Spec, class Bound>
class ChooseScaleBy {
 public:
  using Arguments = LinearArguments;

  KILN_DEVICE static void run(const Arguments& arguments) {
    pdl_prologue();
    const GroupReduction<ThreadGroup<Spec::kThreads, Spec::kThreads>, Largest> reduction;
    Largest largest;
#pragma unroll 1
    for (u32 number = thread_index(); number < arguments.slots.shape.rows;
         number += Spec::kThreads) {
      const Slot<Spec> slot(arguments, {arguments.slots.shape, number});
      if (slot.index.ignored()) continue;
      // A slot whose gradient is not finite anyway must not flush the others to zero.
      const float bound = Bound::of(slot);
      largest.value = fmax(largest.value, bound <= kLargestFloat ? bound : 0);
    }
    largest = reduction.finish(largest);
    if (thread_index() != 0) return;
    const int exponent = static_cast<int>(bits_of(largest.value) >> kFractionBits) - kBias;
    const int shift = max(-100, min(100, kTopExponent - exponent));
    arguments.state->entry_scale = float_from_bits((kBias + shift) << kFractionBits);
    arguments.state->inverse_entry_scale = float_from_bits((kBias - shift) << kFractionBits);
  }

 private:
  static constexpr int kFractionBits = 23;
  static constexpr int kBias = 127;
  static constexpr int kTopExponent = 14;

  struct Largest {
    float value = 0;

    template <int kLanes>
    KILN_DEVICE void merge_lanes() {
      value = reduce_lanes<kLanes>(value, [](float a, float b) { return fmax(a, b); });
    }
  };
};

// It uses p <= 1 - p[target] for every other class.
template <class Spec>
struct CrossEntropyBound {
  // A floor on the probabilities in the bound, which keeps the scaled factors within fp32.
  static constexpr float kMinShare = 0x1p-60F;

  KILN_DEVICE static float size(float x) { return fmax(x, -x); }

  KILN_DEVICE static float of(const Slot<Spec>& slot) {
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
    if constexpr (!Spec::kGivenGradient) return bound;
    return bound + packed.scale * slot.arguments.given_sums[slot.row.number()].size;
  }
};

template <class Spec>
using ChooseScale = ChooseScaleBy<Spec, CrossEntropyBound<Spec>>;

}  // namespace kiln::device
