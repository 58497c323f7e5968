// The functions of kiln/losses.h.
#include "kiln/losses.h"

#include <array>

#include "runtime/python/native/function.h"

namespace kiln::python {

// Outside the unnamed namespace, which would hide the other overloads.
static void read(Reader& reader, PyObject* value, kiln_reduction& field) {
  constexpr std::array kNames = {"mean", "sum", "none"};
  field = static_cast<kiln_reduction>(read_choice(reader, value, kNames));
}

static void read(Reader& reader, PyObject* value, kiln_acc_policy& field) {
  constexpr std::array kNames = {"auto", "accurate", "balanced", "compact"};
  field = static_cast<kiln_acc_policy>(read_choice(reader, value, kNames));
}

namespace {

void add_cross_entropy(std::vector<Function>& functions) {
  using Args = kiln_cross_entropy_args;
  const Fields fields = {
      KILN_FIELD(Args, logits, kInput),           KILN_FIELD(Args, target, kInput),
      KILN_FIELD(Args, weight, kInput),           KILN_FIELD(Args, target_logit, kInput),
      KILN_FIELD(Args, given_classes, kInput),    KILN_FIELD(Args, reduction, kInput),
      KILN_FIELD(Args, ignore_index, kInput),     KILN_FIELD(Args, label_smoothing, kInput),
      KILN_FIELD(Args, softcap, kInput),          KILN_FIELD(Args, temperature, kInput),
      KILN_FIELD(Args, z_loss, kInput),           KILN_FIELD(Args, valid_classes, kInput),
      KILN_FIELD(Args, divisor, kInput),          KILN_FIELD(Args, grad_output, kInput),
      KILN_FIELD(Args, batch_invariant, kInput),  KILN_FIELD(Args, loss, kOutput),
      KILN_FIELD(Args, grad_logits, kOutput),     KILN_FIELD(Args, lse, kOutput),
      KILN_FIELD(Args, statistics, kSaved),       KILN_FIELD(Args, entropy, kOutput),
      KILN_FIELD(Args, argmax, kOutput),          KILN_FIELD(Args, rank, kOutput),
      KILN_FIELD(Args, top_classes, kOutput),     KILN_FIELD(Args, top_log_probs, kOutput),
      KILN_FIELD(Args, given_log_probs, kOutput), KILN_FIELD(Args, class_start, kInput),
      KILN_FIELD(Args, shard_summary, kOutput),   KILN_FIELD(Args, shard_summaries, kInput),
  };
  const auto query = fixed_workspace<Args, kiln_cross_entropy_workspace_bytes>;
  functions.emplace_back("cross_entropy", fields, kiln_cross_entropy, query);
  functions.emplace_back("cross_entropy_backward", fields, kiln_cross_entropy_backward, query);
}

template <bool kBackward>
kiln_status linear_workspace(kiln_runtime* runtime, const kiln_linear_cross_entropy_args* args,
                             WorkspaceBytes& bytes) {
  return kiln_linear_cross_entropy_workspace_bytes(runtime, args, kBackward, &bytes.minimum,
                                                   &bytes.preferred);
}

void add_linear_cross_entropy(std::vector<Function>& functions) {
  using Args = kiln_linear_cross_entropy_args;
  const Fields fields = {
      KILN_FIELD(Args, input, kInput),
      KILN_FIELD(Args, linear_weight, kInput),
      KILN_FIELD(Args, linear_bias, kInput),
      KILN_FIELD(Args, target, kInput),
      KILN_FIELD(Args, weight, kInput),
      KILN_FIELD(Args, given_classes, kInput),
      KILN_FIELD(Args, reduction, kInput),
      KILN_FIELD(Args, ignore_index, kInput),
      KILN_FIELD(Args, label_smoothing, kInput),
      KILN_FIELD(Args, softcap, kInput),
      KILN_FIELD(Args, temperature, kInput),
      KILN_FIELD(Args, z_loss, kInput),
      KILN_FIELD(Args, valid_classes, kInput),
      KILN_FIELD(Args, divisor, kInput),
      KILN_FIELD(Args, shift, kInput),
      KILN_FIELD(Args, token_scaling, kInput),
      KILN_FIELD(Args, batch_invariant, kInput),
      KILN_FIELD(Args, grad_output, kInput),
      KILN_FIELD(Args, grad_lse, kInput),
      KILN_FIELD(Args, grad_entropy, kInput),
      KILN_FIELD(Args, accumulate, kInput),
      KILN_FIELD(Args, batch_chunk_size, kInput),
      KILN_FIELD(Args, acc_policy, kInput),
      KILN_FIELD(Args, acc_dtype, kInput),
      KILN_FIELD(Args, loss, kOutput),
      KILN_FIELD(Args, grad_input, kOutput),
      KILN_FIELD(Args, grad_linear_weight, kOutput),
      KILN_FIELD(Args, grad_linear_bias, kOutput),
      KILN_FIELD(Args, lse, kOutput),
      KILN_FIELD(Args, statistics, kSaved),
      KILN_FIELD(Args, entropy, kSaved),
      KILN_FIELD(Args, argmax, kOutput),
      KILN_FIELD(Args, accuracy, kOutput),
      KILN_FIELD(Args, rank, kOutput),
      KILN_FIELD(Args, top_classes, kOutput),
      KILN_FIELD(Args, top_log_probs, kOutput),
      KILN_FIELD(Args, given_log_probs, kOutput),
      KILN_FIELD(Args, class_start, kInput),
      KILN_FIELD(Args, shard_summary, kOutput),
      KILN_FIELD(Args, shard_summaries, kInput),
      KILN_FIELD(Args, filter_eps, kInput),
      KILN_FIELD(Args, exact_grad_input, kInput),
      KILN_FIELD(Args, exact_grad_linear_weight, kInput),
      KILN_FIELD(Args, filter_report, kOutput),
  };
  functions.emplace_back("linear_cross_entropy", fields, kiln_linear_cross_entropy,
                         linear_workspace<false>);
  functions.emplace_back("linear_cross_entropy_backward", fields,
                         kiln_linear_cross_entropy_backward, linear_workspace<true>);
}

}  // namespace

void add_losses(std::vector<Function>& functions) {
  add_cross_entropy(functions);
  add_linear_cross_entropy(functions);
}

}  // namespace kiln::python
