// Generated from codegen/ops/scale/declaration.py by `tools/dev generate`.
// The arguments that are options of `kiln run`.
#pragma once

#include "kiln/scale.h"
#include "runtime/registry/operator.h"

namespace kiln::runtime {

struct ScaleOptions {
  std::optional<float> factor = {};

  template <class Self, class Visit>
  static void fields(Self& self, Visit&& visit) {
    visit("factor", self.factor, "what to multiply by, unless a tensor has it");
  }

  // Afterwards `args` points into these options.
  template <class Args>
  void copy_to(Args& args) const {
    args.factor.value = pointer_to(factor);
  }
};

}  // namespace kiln::runtime
