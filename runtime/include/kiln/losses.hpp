// Generated from codegen/ops/NAME/declaration.py by `tools/dev generate`.
// The C++ form of losses.h, which describes the arguments.
#ifndef KILN_LOSSES_HPP_
#define KILN_LOSSES_HPP_

#include <cstdint>
#include <optional>

#include "kiln/arguments.hpp"
#include "kiln/losses.h"

namespace kiln {

enum class Reduction {
  kMean = KILN_REDUCTION_MEAN,
  kSum = KILN_REDUCTION_SUM,
  kNone = KILN_REDUCTION_NONE
};

struct CrossEntropyArgs {
  TensorRef logits = {};
  TensorRef target = {};
  TensorRef weight = {};
  TensorRef target_logit = {};
  TensorRef given_classes = {};

  Reduction reduction = Reduction::kMean;
  std::optional<std::int64_t> ignore_index = {};
  std::optional<float> label_smoothing = {};
  std::optional<float> softcap = {};
  Scalar temperature = {};
  std::optional<float> z_loss = {};
  std::optional<std::int64_t> valid_classes = {};
  Scalar divisor = {};
  Scalar grad_output = {};
  bool batch_invariant = false;

  TensorRef loss = {};
  TensorRef grad_logits = {};
  TensorRef lse = {};
  TensorRef statistics = {};
  TensorRef entropy = {};
  TensorRef argmax = {};
  TensorRef rank = {};
  TensorRef top_classes = {};
  TensorRef top_log_probs = {};
  TensorRef given_log_probs = {};

  std::optional<std::int64_t> class_start = {};
  TensorRef shard_summary = {};
  TensorRef shard_summaries = {};
};

enum class AccPolicy {
  kAuto = KILN_ACC_AUTO,
  kAccurate = KILN_ACC_ACCURATE,
  kBalanced = KILN_ACC_BALANCED,
  kCompact = KILN_ACC_COMPACT
};

struct LinearCrossEntropyArgs {
  TensorRef input = {};
  TensorRef linear_weight = {};
  TensorRef linear_bias = {};
  TensorRef target = {};
  TensorRef weight = {};
  TensorRef given_classes = {};

  Reduction reduction = Reduction::kMean;
  std::optional<std::int64_t> ignore_index = {};
  std::optional<float> label_smoothing = {};
  std::optional<float> softcap = {};
  Scalar temperature = {};
  std::optional<float> z_loss = {};
  std::optional<std::int64_t> valid_classes = {};
  Scalar divisor = {};
  std::int64_t shift = 0;
  bool token_scaling = false;
  bool batch_invariant = false;

  Scalar grad_output = {};
  Scalar grad_lse = {};
  Scalar grad_entropy = {};
  bool accumulate = false;

  std::int64_t batch_chunk_size = 0;
  AccPolicy acc_policy = AccPolicy::kAuto;
  std::optional<DLDataType> acc_dtype = {};

  TensorRef loss = {};
  TensorRef grad_input = {};
  TensorRef grad_linear_weight = {};
  TensorRef grad_linear_bias = {};
  TensorRef lse = {};
  TensorRef statistics = {};
  TensorRef entropy = {};
  TensorRef argmax = {};
  TensorRef accuracy = {};
  TensorRef rank = {};
  TensorRef top_classes = {};
  TensorRef top_log_probs = {};
  TensorRef given_log_probs = {};

  std::optional<std::int64_t> class_start = {};
  TensorRef shard_summary = {};
  TensorRef shard_summaries = {};

  std::optional<float> filter_eps = {};
  bool exact_grad_input = false;
  bool exact_grad_linear_weight = false;
  TensorRef filter_report = {};

  TensorRef grad_given_log_probs = {};
  TensorRef mean_logit = {};
  TensorRef log_sum_sq_probs = {};

  TensorRef exponentials = {};
  bool allow_tf32 = false;
};

struct LinearDivergenceArgs {
  TensorRef input = {};
  TensorRef linear_weight = {};
  TensorRef linear_bias = {};
  TensorRef teacher_input = {};
  TensorRef teacher_linear_weight = {};
  TensorRef teacher_linear_bias = {};
  TensorRef target = {};

  std::optional<float> beta = {};
  std::optional<float> temperature = {};
  std::optional<float> logit_scale = {};
  std::optional<float> teacher_logit_scale = {};
  std::optional<float> softcap = {};
  std::optional<float> teacher_softcap = {};
  Reduction reduction = Reduction::kMean;
  std::optional<std::int64_t> ignore_index = {};
  std::optional<std::int64_t> valid_classes = {};
  Scalar divisor = {};
  std::int64_t shift = 0;
  Scalar grad_output = {};
  bool accumulate = false;

  TensorRef loss = {};
  TensorRef entropy = {};
  TensorRef grad_input = {};
  TensorRef grad_linear_weight = {};
  TensorRef grad_linear_bias = {};

  bool allow_tf32 = false;
};

namespace detail {

inline kiln_cross_entropy_args to_c(const CrossEntropyArgs& args) {
  return {.struct_size = sizeof(kiln_cross_entropy_args),
          .logits = args.logits.get(),
          .target = args.target.get(),
          .weight = args.weight.get(),
          .target_logit = args.target_logit.get(),
          .given_classes = args.given_classes.get(),
          .reduction = static_cast<kiln_reduction>(args.reduction),
          .ignore_index = to_c(args.ignore_index),
          .label_smoothing = to_c(args.label_smoothing),
          .softcap = to_c(args.softcap),
          .temperature = args.temperature.get(),
          .z_loss = to_c(args.z_loss),
          .valid_classes = to_c(args.valid_classes),
          .divisor = args.divisor.get(),
          .grad_output = args.grad_output.get(),
          .batch_invariant = args.batch_invariant,
          .loss = args.loss.get(),
          .grad_logits = args.grad_logits.get(),
          .lse = args.lse.get(),
          .statistics = args.statistics.get(),
          .entropy = args.entropy.get(),
          .argmax = args.argmax.get(),
          .rank = args.rank.get(),
          .top_classes = args.top_classes.get(),
          .top_log_probs = args.top_log_probs.get(),
          .given_log_probs = args.given_log_probs.get(),
          .class_start = to_c(args.class_start),
          .shard_summary = args.shard_summary.get(),
          .shard_summaries = args.shard_summaries.get()};
}

inline kiln_linear_cross_entropy_args to_c(const LinearCrossEntropyArgs& args) {
  return {.struct_size = sizeof(kiln_linear_cross_entropy_args),
          .input = args.input.get(),
          .linear_weight = args.linear_weight.get(),
          .linear_bias = args.linear_bias.get(),
          .target = args.target.get(),
          .weight = args.weight.get(),
          .given_classes = args.given_classes.get(),
          .reduction = static_cast<kiln_reduction>(args.reduction),
          .ignore_index = to_c(args.ignore_index),
          .label_smoothing = to_c(args.label_smoothing),
          .softcap = to_c(args.softcap),
          .temperature = args.temperature.get(),
          .z_loss = to_c(args.z_loss),
          .valid_classes = to_c(args.valid_classes),
          .divisor = args.divisor.get(),
          .shift = args.shift,
          .token_scaling = args.token_scaling,
          .batch_invariant = args.batch_invariant,
          .grad_output = args.grad_output.get(),
          .grad_lse = args.grad_lse.get(),
          .grad_entropy = args.grad_entropy.get(),
          .accumulate = args.accumulate,
          .batch_chunk_size = args.batch_chunk_size,
          .acc_policy = static_cast<kiln_acc_policy>(args.acc_policy),
          .acc_dtype = to_c(args.acc_dtype),
          .loss = args.loss.get(),
          .grad_input = args.grad_input.get(),
          .grad_linear_weight = args.grad_linear_weight.get(),
          .grad_linear_bias = args.grad_linear_bias.get(),
          .lse = args.lse.get(),
          .statistics = args.statistics.get(),
          .entropy = args.entropy.get(),
          .argmax = args.argmax.get(),
          .accuracy = args.accuracy.get(),
          .rank = args.rank.get(),
          .top_classes = args.top_classes.get(),
          .top_log_probs = args.top_log_probs.get(),
          .given_log_probs = args.given_log_probs.get(),
          .class_start = to_c(args.class_start),
          .shard_summary = args.shard_summary.get(),
          .shard_summaries = args.shard_summaries.get(),
          .filter_eps = to_c(args.filter_eps),
          .exact_grad_input = args.exact_grad_input,
          .exact_grad_linear_weight = args.exact_grad_linear_weight,
          .filter_report = args.filter_report.get(),
          .grad_given_log_probs = args.grad_given_log_probs.get(),
          .mean_logit = args.mean_logit.get(),
          .log_sum_sq_probs = args.log_sum_sq_probs.get(),
          .exponentials = args.exponentials.get(),
          .allow_tf32 = args.allow_tf32};
}

inline kiln_linear_divergence_args to_c(const LinearDivergenceArgs& args) {
  return {.struct_size = sizeof(kiln_linear_divergence_args),
          .input = args.input.get(),
          .linear_weight = args.linear_weight.get(),
          .linear_bias = args.linear_bias.get(),
          .teacher_input = args.teacher_input.get(),
          .teacher_linear_weight = args.teacher_linear_weight.get(),
          .teacher_linear_bias = args.teacher_linear_bias.get(),
          .target = args.target.get(),
          .beta = to_c(args.beta),
          .temperature = to_c(args.temperature),
          .logit_scale = to_c(args.logit_scale),
          .teacher_logit_scale = to_c(args.teacher_logit_scale),
          .softcap = to_c(args.softcap),
          .teacher_softcap = to_c(args.teacher_softcap),
          .reduction = static_cast<kiln_reduction>(args.reduction),
          .ignore_index = to_c(args.ignore_index),
          .valid_classes = to_c(args.valid_classes),
          .divisor = args.divisor.get(),
          .shift = args.shift,
          .grad_output = args.grad_output.get(),
          .accumulate = args.accumulate,
          .loss = args.loss.get(),
          .entropy = args.entropy.get(),
          .grad_input = args.grad_input.get(),
          .grad_linear_weight = args.grad_linear_weight.get(),
          .grad_linear_bias = args.grad_linear_bias.get(),
          .allow_tf32 = args.allow_tf32};
}

}  // namespace detail

}  // namespace kiln

#endif  // KILN_LOSSES_HPP_
