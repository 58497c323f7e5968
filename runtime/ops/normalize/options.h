// Generated from codegen/ops/normalize/declaration.py by `tools/dev generate`.
// The arguments that are options of `kiln run`.
#pragma once

#include "kiln/normalize.h"
#include "runtime/registry/operator.h"

constexpr auto names_of(kiln_row_function /*tag*/) {
  return std::to_array<std::string_view>({"softmax", "log_softmax", "layer_norm", "rms_norm"});
}

namespace kiln::runtime {

struct NormalizeOptions {
  kiln_row_function function = KILN_ROW_FUNCTION_SOFTMAX;
  std::optional<float> eps = {};

  template <class Self, class Visit>
  static void fields(Self& self, Visit&& visit) {
    visit("function", self.function, "softmax, log_softmax, layer_norm or rms_norm");
    visit("eps", self.eps, "added to a norm's variance; by default 1e-5");
  }

  // Afterwards `args` points into these options.
  template <class Args>
  void copy_to(Args& args) const {
    args.function = function;
    args.eps = pointer_to(eps);
  }
};

}  // namespace kiln::runtime
