// Loss scaling for the divergence's entries in fp16, which the linear loss's choose_scale.cuh
// explains. An entry is a row's factor times the gradient in divergences.cuh.
#pragma once

#include "templates/ops/linear_cross_entropy/choose_scale.cuh"
#include "templates/ops/linear_divergence/arguments.h"

namespace kiln::device {

template <class Spec>
class ChooseDivergenceScale {
 public:
  using Arguments = DivergenceArguments;

  KILN_DEVICE static void run(const Arguments& arguments) {
    if (arguments.beta == 1) {
      ChooseScaleBy<Spec, ReverseKlBound>::run(arguments.student);
    } else {
      ChooseScaleBy<Spec, Factor>::run(arguments.student);
    }
  }

 private:
  // The gradients of forward KL and Jensen-Shannon are at most 1.
  struct Factor {
    KILN_DEVICE static float of(const Slot<Spec>& slot) {
      const CrossEntropyArguments& slots = slot.arguments.slots;
      const float factor = inverse_temperature<Spec>(slots, slot.row, false) *
                           slot.row.read(slots.grad_output) / read(slots.loss_divisor);
      return fmax(factor, -factor);
    }
  };

  // Reverse KL's reaches a quarter of the range of ln(p / q), which is not known yet. A factor
  // scaled to 1 leaves room for any logits that fp16 can hold. A larger factor is the caller's own
  // loss scaling, which is kept up to 256: if that overflows, a smaller one will not.
  struct ReverseKlBound {
    KILN_DEVICE static float of(const Slot<Spec>& slot) {
      const float factor = Factor::of(slot);
      return 0x1p14F * factor / min(max(factor, 1.0F), 256.0F);
    }
  };
};

}  // namespace kiln::device
