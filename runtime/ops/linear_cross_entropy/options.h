// Generated from codegen/ops/linear_cross_entropy/declaration.py by `tools/dev generate`.
// The arguments that are options of `kiln run`.
#pragma once

#include "kiln/losses.h"
#include "runtime/registry/operator.h"

constexpr auto names_of(kiln_acc_policy /*tag*/) {
  return std::to_array<std::string_view>({"auto", "accurate", "balanced", "compact"});
}

namespace kiln::runtime {

struct LinearCrossEntropyOptions {
  std::int64_t shift = {};
  bool token_scaling = {};
  std::int64_t batch_chunk_size = {};
  kiln_acc_policy acc_policy = KILN_ACC_AUTO;
  bool exact_grad_input = {};
  bool exact_grad_linear_weight = {};
  bool allow_tf32 = {};

  template <class Self, class Visit>
  static void fields(Self& self, Visit&& visit) {
    visit("shift", self.shift, "row t of a sequence predicts target t + shift");
    visit("token_scaling", self.token_scaling, "scale each loss by its target's probability");
    visit("batch_chunk_size", self.batch_chunk_size, "the most rows at a time");
    visit("acc_policy", self.acc_policy, "auto, accurate, balanced or compact");
    visit("exact_grad_input", self.exact_grad_input, "do not filter this gradient");
    visit("exact_grad_linear_weight", self.exact_grad_linear_weight,
          "do not filter this gradient, nor the bias's");
    visit("allow_tf32", self.allow_tf32, "cuBLAS may round fp32 operands to TF32");
  }

  // Afterwards `args` points into these options.
  template <class Args>
  void copy_to(Args& args) const {
    args.shift = shift;
    args.token_scaling = token_scaling;
    args.batch_chunk_size = batch_chunk_size;
    args.acc_policy = acc_policy;
    args.exact_grad_input = exact_grad_input;
    args.exact_grad_linear_weight = exact_grad_linear_weight;
    args.allow_tf32 = allow_tf32;
  }
};

}  // namespace kiln::runtime
