#include "runtime/ops/cross_entropy/loss_call.h"

#include <algorithm>

#include "runtime/support/reject.h"

namespace kiln::runtime {
namespace {

using codegen::Reduction;
using Problem = codegen::CrossEntropyProblem;

constexpr DTypes kInt32 = {DType::kInt32};
constexpr DTypes kInt64 = {DType::kInt64};

static_assert(static_cast<int>(Reduction::kMean) == KILN_REDUCTION_MEAN &&
              static_cast<int>(Reduction::kSum) == KILN_REDUCTION_SUM &&
              static_cast<int>(Reduction::kNone) == KILN_REDUCTION_NONE);

static_assert(KILN_SHARD_SUMMARY_WIDTH(0, 0) == device::kShardHeadWords);

void require_together(const Tensor& a, const Tensor& b) {
  if (a && !b) reject("{} is given, so {} must be too", a.name(), b.name());
  if (b && !a) reject("{} is given, so {} must be too", b.name(), a.name());
}

}  // namespace

Reduction reduction_of(const kiln_reduction& given) {
  const int value = value_of(given);
  if (value < KILN_REDUCTION_MEAN || value > KILN_REDUCTION_NONE) {
    reject("reduction is {}, but must be one of the KILN_REDUCTION constants", value);
  }
  return static_cast<Reduction>(value);
}

LossCall::LossCall(const kiln_cross_entropy_args& args, const kiln_call& call, Shape leading,
                   std::int64_t rows, std::int64_t columns, int statistics_width, bool backward)
    : args(args),
      leading(leading),
      rows(rows),
      backward(backward),
      reduction(reduction_of(args.reduction)),
      target("target", args.target, kTargets),
      weight("weight", args.weight, kFloats),
      given_classes(forward_only("given_classes", args.given_classes, kIndices)),
      temperature("temperature", args.temperature, &kPositive, 1),
      grad_output("grad_output", args.grad_output, nullptr, 1),
      divisor("divisor", args.divisor, &kNotNegative,
              reduction == Reduction::kMean ? static_cast<float>(rows) : 1),
      statistics("statistics", args.statistics, kFloat32),
      loss(forward_only("loss", args.loss, kFloat32)),
      lse(forward_only("lse", args.lse, kFloat32)),
      entropy(forward_only("entropy", args.entropy, kFloat32)),
      argmax(forward_only("argmax", args.argmax, kInt64)),
      rank(forward_only("rank", args.rank, kInt64)),
      top_classes(forward_only("top_classes", args.top_classes, kInt64)),
      top_log_probs(forward_only("top_log_probs", args.top_log_probs, kFloat32)),
      given_log_probs(forward_only("given_log_probs", args.given_log_probs, kFloat32)),
      shard_summaries(forward_only("shard_summaries", args.shard_summaries, kInt32)),
      shard_summary(
          forward_only("shard_summary", shard_summaries ? nullptr : args.shard_summary, kInt32)),
      status(call),
      layout(leading) {
  bind_options();
  bind_classes(columns);
  bind_target(columns);
  bind_row_outputs(statistics_width);
  bind_class_lists();
  if (args.class_start != nullptr || shard_summary || shard_summaries) bind_shards();
}

void LossCall::bind_options() {
  arguments.label_smoothing = checked("label_smoothing", args.label_smoothing, kFraction);
  arguments.softcap = checked("softcap", args.softcap, kPositive);
  arguments.z_loss = checked("z_loss", args.z_loss, kNotNegative);
  temperature.for_each_row(leading, layout, arguments.temperature);
  grad_output.for_each_row(reduction == Reduction::kNone ? leading : Shape(), layout,
                           arguments.grad_output);
  arguments.loss_divisor = arguments.z_loss_divisor = divisor.for_all_rows();
}

void LossCall::bind_classes(std::int64_t columns) {
  const std::int64_t valid = args.valid_classes != nullptr ? *args.valid_classes : columns;
  if (args.class_start != nullptr) {
    if (args.valid_classes == nullptr) reject("class_start is given, so valid_classes must be too");
    if (valid < 1 || valid > Problem::kMaxClasses)
      reject("valid_classes is {}, but must be from 1 to 2^30", valid);
    if (*args.class_start < 0 || *args.class_start > Problem::kMaxClasses)
      reject("class_start is {}, but must be from 0 to 2^30", *args.class_start);
    arguments.class_start = static_cast<int>(std::min(*args.class_start, valid));
  } else if (valid < 1 || valid > columns) {
    reject("valid_classes is {}, but must be from 1 to the {} columns of the logits", valid,
           columns);
  }
  arguments.target_limit = valid;
  arguments.valid_classes = static_cast<int>(std::min(columns, valid - arguments.class_start));
}

void LossCall::bind_target(std::int64_t columns) {
  arguments.ignore_index = args.ignore_index != nullptr ? *args.ignore_index : kDefaultIgnoreIndex;
  if (is_index(target.dtype())) target.require_shape(leading);
  if (is_float(target.dtype())) {
    if (target.shape().size() == leading.size()) {
      target.reject_shape(
          "have a dimension for the classes to hold probabilities; class indices are int32 or "
          "int64");
    }
    target.require_shape(leading, columns);
    if (arguments.ignore_index >= 0) {
      reject("ignore_index is {}, but cannot name a class when the target holds probabilities",
             arguments.ignore_index);
    }
  }
  layout.add(target, arguments.target);
}

void LossCall::require_loss_shape(const Tensor& tensor) const {
  reduction == Reduction::kNone ? tensor.require_shape(leading) : tensor.require_one_element();
}

void LossCall::bind_row_outputs(int statistics_width) {
  for (const Tensor* output : {&lse, &entropy, &argmax, &rank}) {
    if (*output) output->require_shape(leading);
  }
  if (!backward) require_together(target, loss);
  if (loss) require_loss_shape(loss);
  if (backward && !statistics)
    reject("statistics must be given to the backward call; the forward call writes them");
  if (statistics) {
    statistics.require_shape(leading, statistics_width);
    statistics.require_contiguous();
  }
  arguments.lse = lse.data<float>();
  arguments.entropy = entropy.data<float>();
  arguments.argmax = argmax.data<device::i64>();
  arguments.rank = rank.data<device::i64>();
}

void LossCall::bind_class_lists() {
  require_together(top_classes, top_log_probs);
  if (top_classes) {
    const std::int64_t k = top_classes.require_rows(leading);
    const auto most = std::min<std::int64_t>(device::kMaxTopK, arguments.target_limit);
    if (k > most) top_classes.reject_shape(fmt::format("ask for at most {} classes", most));
    top_log_probs.require_shape(leading, k);
    arguments.top_k = static_cast<int>(k);
    arguments.top_classes = top_classes.data<device::i64>();
    arguments.top_log_probs = top_log_probs.data<float>();
  }
  bind_given(given_classes, given_log_probs);
}

void LossCall::bind_given(const Tensor& classes, const Tensor& log_probs) {
  require_together(classes, log_probs);
  if (!classes) return;
  const std::int64_t count = classes.require_rows(leading);
  if (count > Problem::kMaxClasses) classes.reject_shape("list at most 2^30 classes in a row");
  classes.require_contiguous_rows();
  log_probs.require_shape(leading, count);
  log_probs.require_contiguous();
  layout.add(classes, arguments.given_classes);
  arguments.given_count = static_cast<int>(count);
  arguments.given_log_probs = log_probs.data<float>();
}

void LossCall::bind_shards() {
  if (backward) return;
  const Tensor& given = shard_summaries ? shard_summaries : shard_summary;
  if (!given) reject("class_start is given, so shard_summary or shard_summaries must be too");
  if (args.class_start == nullptr) reject("{} is given, so class_start must be too", given.name());
  const int width = KILN_SHARD_SUMMARY_WIDTH(arguments.top_k, arguments.given_count);
  arguments.shard_summaries = given.data<float>();
  if (shard_summary) return shard_summary.require_shape(leading, width);

  const Shape shape = given.shape();
  if (shape.size() != leading.size() + 2 || shape.front() < 1 ||
      shape.front() > Problem::kMaxClasses || shape.back() != width ||
      !std::ranges::equal(shape.subspan(1, leading.size()), leading)) {
    given.reject_shape(fmt::format("have a dimension of 1 to 2^30 shards, then {}, then [{}]",
                                   text_of(leading), width));
  }
  given.require_contiguous();
  arguments.shards = static_cast<int>(shape.front());
}

void LossCall::bind_weight(std::int64_t columns) {
  if (!weight) return;
  const bool has_padding =
      weight.rank() == 1 && (args.class_start != nullptr ? weight.width() > arguments.target_limit
                                                         : weight.width() == columns);
  if (!has_padding) weight.require_shape({}, arguments.target_limit);
  weight.require_contiguous();
  arguments.weight = weight.data();
}

Problem LossCall::problem() const {
  return {.rows = codegen::RowBucket(rows),
          .target = target.dtype(),
          .weight = weight.dtype(),
          .given_classes = given_classes.dtype(),
          .reduction = reduction,
          .backward = backward,
          .divisor = {divisor.passed()},
          .label_smoothing = {args.label_smoothing != nullptr},
          .softcap = {args.softcap != nullptr},
          .temperature = {temperature.passed()},
          .z_loss = {args.z_loss != nullptr},
          .class_start = {args.class_start != nullptr},
          .merge = static_cast<bool>(shard_summaries),
          .top_k = {arguments.top_k > 0},
          .entropy = static_cast<bool>(entropy),
          .argmax = static_cast<bool>(argmax),
          .rank = static_cast<bool>(rank),
          .batch_invariant = args.batch_invariant};
}

void LossCall::check_memory() {
  operands.read(target, weight, given_classes, temperature.tensor(), divisor.tensor(),
                grad_output.tensor(), shard_summaries);
  if (backward) {
    operands.read(statistics);
  } else {
    operands.write_contiguous(loss, lse, statistics, entropy, argmax, rank, top_classes,
                              top_log_probs, given_log_probs, shard_summary);
  }
  operands.write(status.tensor());
}

void bind_sums(const Problem& problem, const Tensor& loss, device::Divisors* divisors,
               float* row_loss, float* row_z_loss, device::CrossEntropyArguments& arguments) {
  if (problem.counts_targets() && problem.grad) {
    arguments.divisors = divisors;
    arguments.loss_divisor.data = &divisors->loss;
    arguments.z_loss_divisor.data = &divisors->z_loss;
  }
  if (problem.sums_rows()) {
    arguments.row_loss = row_loss;
    arguments.row_z_loss = row_z_loss;
    arguments.total_loss = loss.data<float>();
  } else {
    arguments.row_loss = loss.data<float>();
  }
}

}  // namespace kiln::runtime
