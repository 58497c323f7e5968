// Generated from codegen/ops/jagged_matmul/declaration.py by `tools/dev generate`.
// The arguments that are options of `kiln run`.
#pragma once

#include "kiln/matmul.h"
#include "runtime/registry/operator.h"

namespace kiln::runtime {

struct JaggedMatmulOptions {
  bool transpose_input = {};
  bool transpose_other = {};
  bool allow_tf32 = {};

  template <class Self, class Visit>
  static void fields(Self& self, Visit&& visit) {
    visit("transpose_input", self.transpose_input, "swap the last two axes of the values");
    visit("transpose_other", self.transpose_other, "likewise");
    visit("allow_tf32", self.allow_tf32, "cuBLAS may round fp32 operands to TF32");
  }

  // Afterwards `args` points into these options.
  template <class Args>
  void copy_to(Args& args) const {
    args.transpose_input = transpose_input;
    args.transpose_other = transpose_other;
    args.allow_tf32 = allow_tf32;
  }
};

}  // namespace kiln::runtime
