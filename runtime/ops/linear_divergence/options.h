// Generated from codegen/ops/linear_divergence/declaration.py by `tools/dev generate`.
// The arguments that are options of `kiln run`.
#pragma once

#include "kiln/losses.h"
#include "runtime/registry/operator.h"

namespace kiln::runtime {

struct LinearDivergenceOptions {
  std::optional<float> beta = {};
  std::optional<float> temperature = {};
  std::optional<float> logit_scale = {};
  std::optional<float> teacher_logit_scale = {};
  std::optional<float> softcap = {};
  std::optional<float> teacher_softcap = {};
  kiln_reduction reduction = KILN_REDUCTION_MEAN;
  std::int64_t ignore_index = -100;
  std::optional<std::int64_t> valid_classes = {};
  std::optional<float> divisor = {};
  std::int64_t shift = {};
  bool allow_tf32 = {};

  template <class Self, class Visit>
  static void fields(Self& self, Visit&& visit) {
    visit("beta", self.beta, "0 for forward KL, 1 for reverse KL, and between them Jensen-Shannon");
    visit("temperature", self.temperature, "divides both sides' logits");
    visit("logit_scale", self.logit_scale, "multiplies the student's logits, before softcap");
    visit("teacher_logit_scale", self.teacher_logit_scale, "the same for the teacher");
    visit("softcap", self.softcap, "logits become softcap * tanh(logit / softcap)");
    visit("teacher_softcap", self.teacher_softcap, "the same for the teacher");
    visit("reduction", self.reduction, "mean, sum or none");
    visit("ignore_index", self.ignore_index, "the target of rows that do not count");
    visit("valid_classes", self.valid_classes, "classes from this one on are padding");
    visit("divisor", self.divisor, "replaces the divisor of a mean");
    visit("shift", self.shift, "row t of a sequence predicts target t + shift");
    visit("allow_tf32", self.allow_tf32, "cuBLAS may round fp32 operands to TF32");
  }

  // Afterwards `args` points into these options.
  template <class Args>
  void copy_to(Args& args) const {
    args.beta = pointer_to(beta);
    args.temperature = pointer_to(temperature);
    args.logit_scale = pointer_to(logit_scale);
    args.teacher_logit_scale = pointer_to(teacher_logit_scale);
    args.softcap = pointer_to(softcap);
    args.teacher_softcap = pointer_to(teacher_softcap);
    args.reduction = reduction;
    args.ignore_index = &ignore_index;
    args.valid_classes = pointer_to(valid_classes);
    args.divisor.value = pointer_to(divisor);
    args.shift = shift;
    args.allow_tf32 = allow_tf32;
  }
};

}  // namespace kiln::runtime
