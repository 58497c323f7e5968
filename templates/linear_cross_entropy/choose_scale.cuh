// Finds the power of two that brings the largest possible gradient of a logit just within fp16.
// The small ones then keep their bits whatever the upstream factor. It is one block.
#pragma once

#include "templates/common/team.cuh"
#include "templates/linear_cross_entropy/slot.cuh"

namespace kiln::device {

template <class Spec>
class ChooseScale {
 public:
  using Arguments = LinearArguments;

  KILN_DEVICE static void run(const Arguments& arguments) {
    follow_previous_kernel();
    const TeamReduction<Team<Spec::kThreads, Spec::kThreads>, Bound> reduction;
    Bound bound;
#pragma unroll 1
    for (u32 number = thread_index(); number < arguments.slots.shape.rows;
         number += Spec::kThreads) {
      const Slot<Spec> slot(arguments, {arguments.slots.shape, number});
      if (!slot.index.ignored()) bound.value = larger(bound.value, bound_of(slot));
    }
    bound = reduction.finish(bound);
    if (thread_index() != 0) return;
    const int exponent = static_cast<int>(bits_of(bound.value) >> kFractionBits) - kBias;
    const int shift = greater(-100, lesser(100, kTopExponent - exponent));
    arguments.state->entry_scale = float_from_bits((kBias + shift) << kFractionBits);
    arguments.state->inverse_entry_scale = float_from_bits((kBias - shift) << kFractionBits);
  }

 private:
  static constexpr int kFractionBits = 23;
  static constexpr int kBias = 127;
  static constexpr int kTopExponent = 14;

  struct Bound {
    float value = 0;

    template <int kLanes>
    KILN_DEVICE void merge_lanes() {
      value = reduce_lanes<kLanes>(value, [](float a, float b) { return larger(a, b); });
    }
  };

  KILN_DEVICE static float size(float x) { return larger(x, -x); }

  // p and -p ln p are at most 1, and no q is more than their sum.
  KILN_DEVICE static float bound_of(const Slot<Spec>& slot) {
    const CrossEntropyArguments& slots = slot.arguments.slots;
    const SlotStatistics statistics = slot.arguments.statistics[slot.row.number()];
    PackedRow packed{.target = -1, .scale = inverse_temperature<Spec>(slots, slot.row, false)};
    slot.set_factors(packed, statistics,
                     Spec::kEntropyGradient ? slots.entropy[slot.row.number()] : 0, 1);
    return size(packed.p_factor) + size(packed.log_factor) +
           size(packed.q_factor * statistics.mass);
  }
};

}  // namespace kiln::device
