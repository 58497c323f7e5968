// Generated from codegen/ops/cross_entropy/declaration.py by `tools/dev generate`.
// The arguments that are options of `kiln run`.
#pragma once

#include "kiln/losses.h"
#include "runtime/registry/operator.h"

constexpr auto names_of(kiln_reduction /*tag*/) {
  return std::to_array<std::string_view>({"mean", "sum", "none"});
}

namespace kiln::runtime {

struct CrossEntropyOptions {
  kiln_reduction reduction = KILN_REDUCTION_MEAN;
  std::int64_t ignore_index = -100;
  std::optional<float> label_smoothing = {};
  std::optional<float> softcap = {};
  std::optional<float> temperature = {};
  std::optional<float> z_loss = {};
  std::optional<std::int64_t> valid_classes = {};
  std::optional<float> divisor = {};
  bool batch_invariant = {};

  template <class Self, class Visit>
  static void fields(Self& self, Visit&& visit) {
    visit("reduction", self.reduction, "mean, sum or none");
    visit("ignore_index", self.ignore_index, "the target of rows that do not count");
    visit("label_smoothing", self.label_smoothing, "share of the target spread over all classes");
    visit("softcap", self.softcap, "logits become softcap * tanh(logit / softcap)");
    visit("temperature", self.temperature, "divides the logits, after softcap");
    visit("z_loss", self.z_loss, "adds z_loss * lse^2 to each row's loss");
    visit("valid_classes", self.valid_classes, "classes from this one on are padding");
    visit("divisor", self.divisor, "replaces the divisor of a mean");
    visit("batch_invariant", self.batch_invariant, "a row's results do not depend on its batch");
  }

  // Afterwards `args` points into these options.
  template <class Args>
  void copy_to(Args& args) const {
    args.reduction = reduction;
    args.ignore_index = &ignore_index;
    args.label_smoothing = pointer_to(label_smoothing);
    args.softcap = pointer_to(softcap);
    args.temperature.value = pointer_to(temperature);
    args.z_loss = pointer_to(z_loss);
    args.valid_classes = pointer_to(valid_classes);
    args.divisor.value = pointer_to(divisor);
    args.batch_invariant = batch_invariant;
  }
};

}  // namespace kiln::runtime
