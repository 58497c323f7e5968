#include "runtime/ops/cross_entropy.h"

#include <algorithm>
#include <limits>

#include "codegen/cross_entropy.h"
#include "runtime/ops/call.h"
#include "runtime/ops/reject.h"
#include "runtime/ops/scalar.h"
#include "templates/rowwise/cross_entropy/arguments.h"

namespace kiln::runtime {
namespace {

using codegen::Reduction;
using Problem = codegen::CrossEntropyProblem;

constexpr std::int64_t kDefaultIgnoreIndex = -100;
constexpr DTypes kFloat32 = {DType::kFloat32};
constexpr DTypes kInt64 = {DType::kInt64};
constexpr DTypes kTargets = {DType::kFloat16, DType::kBFloat16, DType::kFloat32, DType::kInt32,
                             DType::kInt64};

static_assert(static_cast<int>(Reduction::kMean) == KILN_REDUCTION_MEAN &&
              static_cast<int>(Reduction::kSum) == KILN_REDUCTION_SUM &&
              static_cast<int>(Reduction::kNone) == KILN_REDUCTION_NONE);

Reduction reduction_of(const kiln_cross_entropy_args& args) {
  const int value = value_of(args.reduction);
  if (value < KILN_REDUCTION_MEAN || value > KILN_REDUCTION_NONE) {
    reject("reduction is {}, but must be one of the KILN_REDUCTION constants", value);
  }
  return static_cast<Reduction>(value);
}

Shape leading_dimensions(const Tensor& logits) {
  if (!logits) reject("logits must be given");
  if (logits.rank() == 0 || logits.width() < 1 || logits.width() > Problem::kMaxClasses) {
    logits.reject_shape("end in a dimension of 1 to 2^30 classes");
  }
  return logits.shape().first(logits.rank() - 1);
}

void require_together(const Tensor& a, const Tensor& b) {
  if (a && !b) reject("{} is given, so {} must be too", a.name(), b.name());
  if (b && !a) reject("{} is given, so {} must be too", b.name(), a.name());
}

// One call, checked on construction and turned into a problem and the kernels' arguments.
class CheckedCall {
 public:
  CheckedCall(const kiln_cross_entropy_args& args, const kiln_call& call, bool backward)
      : args_(args), call_(call), backward_(backward) {
    logits_.require_contiguous_rows();
    layout_.add(logits_, arguments_.logits);
    bind_options();
    bind_target();
    bind_gradient();
    bind_row_outputs();
    bind_class_lists();
    arguments_.shape = layout_.finish();
    problem_ = describe().canonical();
    check_required_outputs();
    check_memory();
  }

  void launch(Runtime& runtime) {
    const codegen::CrossEntropyWorkspace offsets(problem_, rows_);
    Workspace::check(call_, offsets.size, operands_);
    Executor& executor = runtime.executor(operands_.device(), call_.stream);
    const LoadedPlan& plan = executor.plan_for(problem_);
    const Workspace workspace(executor.device(), call_, offsets.size);
    bind_sums(workspace, offsets);
    arguments_.fault = status_.on(executor.device());
    plan.launch(rows_, &arguments_, call_.stream);
  }

 private:
  // A backward call passes over these, so that it can be given the forward call's struct.
  Tensor forward_only(const char* name, const DLTensor* tensor, DTypes allowed) const {
    return {name, backward_ ? nullptr : tensor, allowed};
  }

  void bind_options() {
    arguments_.label_smoothing = checked("label_smoothing", args_.label_smoothing, kFraction);
    arguments_.softcap = checked("softcap", args_.softcap, kPositive);
    arguments_.z_loss = checked("z_loss", args_.z_loss, kNotNegative);
    temperature_.for_each_row(leading_, layout_, arguments_.temperature);
    arguments_.loss_divisor = arguments_.z_loss_divisor = divisor_.for_all_rows();
    const std::int64_t valid =
        args_.valid_classes != nullptr ? *args_.valid_classes : logits_.width();
    if (valid < 1 || valid > logits_.width()) {
      reject("valid_classes is {}, but must be from 1 to the {} columns of the logits", valid,
             logits_.width());
    }
    arguments_.valid_classes = static_cast<int>(valid);
  }

  void bind_target() {
    arguments_.ignore_index =
        args_.ignore_index != nullptr ? *args_.ignore_index : kDefaultIgnoreIndex;
    arguments_.target_limit = arguments_.valid_classes;
    if (is_index(target_.dtype())) target_.require_shape(leading_);
    if (is_float(target_.dtype())) check_probabilities();
    layout_.add(target_, arguments_.target);
    if (target_logit_) bind_target_logit();
    if (weight_) bind_weight();
  }

  void check_probabilities() const {
    if (!std::ranges::equal(target_.shape(), logits_.shape())) {
      target_.reject_shape(fmt::format(
          "have the logits' shape {} to hold probabilities; class indices are int32 or int64",
          text_of(logits_.shape())));
    }
    target_.require_contiguous_rows();
    if (arguments_.ignore_index >= 0) {
      reject("ignore_index is {}, but cannot name a class when the target holds probabilities",
             arguments_.ignore_index);
    }
  }

  // The columns are partial lse values, so they do not say how many classes there are.
  void bind_target_logit() {
    if (target_logit_.shape().size() == leading_.size()) {
      target_logit_.require_shape(leading_);
      arguments_.target_limit = std::numeric_limits<std::int64_t>::max();
    } else {
      arguments_.target_limit = target_logit_.require_rows(leading_);
      arguments_.target_logit_stride = target_logit_.stride(target_logit_.rank() - 1);
    }
    layout_.add(target_logit_, arguments_.target_logit);
  }

  void bind_weight() {
    if (target_logit_ && target_logit_.shape().size() == leading_.size()) {
      arguments_.target_limit = weight_.require_rows({});
    } else if (target_logit_ || weight_.rank() != 1 || weight_.width() != logits_.width()) {
      weight_.require_shape({}, arguments_.target_limit);
    }
    weight_.require_contiguous();
    arguments_.weight = weight_.data();
  }

  void bind_gradient() {
    const Shape loss_shape = reduction_ == Reduction::kNone ? leading_ : Shape();
    grad_output_.for_each_row(loss_shape, layout_, arguments_.grad_output);
    if (!grad_logits_) return;
    grad_logits_.require_shape(logits_.shape());
    grad_logits_.require_contiguous_rows();
    layout_.add(grad_logits_, arguments_.grad_logits);
  }

  void bind_row_outputs() {
    for (const Tensor* output : {&lse_, &entropy_, &argmax_, &rank_}) {
      if (*output) output->require_shape(leading_);
    }
    if (loss_ && reduction_ == Reduction::kNone) loss_.require_shape(leading_);
    if (loss_ && reduction_ != Reduction::kNone) loss_.require_one_element();
    if (statistics_) statistics_.require_shape(leading_, 2);
    arguments_.lse = lse_.data<float>();
    arguments_.entropy = entropy_.data<float>();
    arguments_.argmax = argmax_.data<device::i64>();
    arguments_.rank = rank_.data<device::i64>();
    if (backward_) {
      arguments_.saved_statistics = statistics_.data<const float>();
    } else {
      arguments_.statistics = statistics_.data<float>();
    }
  }

  void bind_class_lists() {
    require_together(top_classes_, top_log_probs_);
    if (top_classes_) {
      const std::int64_t k = top_classes_.require_rows(leading_);
      const int most = std::min(device::kMaxTopK, arguments_.valid_classes);
      if (k > most) top_classes_.reject_shape(fmt::format("ask for at most {} classes", most));
      top_log_probs_.require_shape(leading_, k);
      arguments_.top_k = static_cast<int>(k);
      arguments_.top_classes = top_classes_.data<device::i64>();
      arguments_.top_log_probs = top_log_probs_.data<float>();
    }
    require_together(given_classes_, given_log_probs_);
    if (given_classes_) {
      const std::int64_t count = given_classes_.require_rows(leading_);
      if (count > Problem::kMaxClasses)
        given_classes_.reject_shape("list at most 2^30 classes in a row");
      given_classes_.require_contiguous_rows();
      given_log_probs_.require_shape(leading_, count);
      layout_.add(given_classes_, arguments_.given_classes);
      arguments_.given_count = static_cast<int>(count);
      arguments_.given_log_probs = given_log_probs_.data<float>();
    }
  }

  Problem describe() const {
    return {.classes = static_cast<int>(logits_.width()),
            .rows = codegen::RowBucket(rows_),
            .alignment = alignment_of(arguments_.logits, arguments_.grad_logits, logits_.dtype()),
            .dtype = logits_.dtype(),
            .target = target_.dtype(),
            .weight = weight_.dtype(),
            .target_logit = target_logit_.dtype(),
            .given_classes = given_classes_.dtype(),
            .reduction = reduction_,
            .grad = static_cast<bool>(grad_logits_),
            .backward = backward_,
            .divisor = {divisor_.passed()},
            .label_smoothing = {args_.label_smoothing != nullptr},
            .softcap = {args_.softcap != nullptr},
            .temperature = {temperature_.passed()},
            .z_loss = {args_.z_loss != nullptr},
            .valid_classes = {args_.valid_classes != nullptr},
            .top_k = {arguments_.top_k > 0},
            .entropy = static_cast<bool>(entropy_),
            .argmax = static_cast<bool>(argmax_),
            .rank = static_cast<bool>(rank_),
            .batch_invariant = args_.batch_invariant};
  }

  void check_required_outputs() const {
    if (!backward_) return require_together(target_, loss_);
    if (!grad_logits_) reject("grad_logits must be given to the backward call");
    if (!statistics_)
      reject("statistics must be given to the backward call; the forward call writes them");
    statistics_.require_contiguous();
  }

  void check_memory() {
    operands_.read(logits_, target_, weight_, target_logit_, given_classes_, temperature_.tensor(),
                   divisor_.tensor(), grad_output_.tensor());
    if (backward_) {
      operands_.read(statistics_);
    } else {
      operands_.write_contiguous(loss_, lse_, statistics_, entropy_, argmax_, rank_, top_classes_,
                                 top_log_probs_, given_log_probs_);
    }
    operands_.write(grad_logits_, &logits_);
    operands_.write(status_.tensor());
  }

  // What the kernels of a plan hand each other.
  void bind_sums(const Workspace& workspace, const codegen::CrossEntropyWorkspace& offsets) {
    if (problem_.counts_targets() && problem_.grad) {
      arguments_.divisors = workspace.at<device::Divisors>(0);
      arguments_.loss_divisor.data = &arguments_.divisors->loss;
      arguments_.z_loss_divisor.data = &arguments_.divisors->z_loss;
    }
    if (problem_.sums_rows()) {
      arguments_.row_loss = workspace.at<float>(offsets.row_loss);
      arguments_.row_z_loss = workspace.at<float>(offsets.row_z_loss);
      arguments_.total_loss = loss_.data<float>();
    } else {
      arguments_.row_loss = loss_.data<float>();
    }
  }

  const kiln_cross_entropy_args& args_;
  const kiln_call& call_;
  const bool backward_;
  const Reduction reduction_ = reduction_of(args_);

  const Tensor logits_{"logits", args_.logits, kFloats};
  const Shape leading_ = leading_dimensions(logits_);
  const std::int64_t rows_ = count_rows(logits_, leading_);
  const Tensor target_{"target", args_.target, kTargets};
  const Tensor weight_{"weight", args_.weight, kFloats};
  const Tensor target_logit_{"target_logit", args_.target_logit, kFloats};
  const Tensor given_classes_ = forward_only("given_classes", args_.given_classes, kIndices);
  const ScalarArgument temperature_{"temperature", args_.temperature, &kPositive, 1};
  const ScalarArgument grad_output_{"grad_output", args_.grad_output, nullptr, 1};
  const ScalarArgument divisor_{"divisor", args_.divisor, &kNotNegative,
                                reduction_ == Reduction::kMean ? static_cast<float>(rows_) : 1};

  const Tensor grad_logits_{"grad_logits", args_.grad_logits, {logits_.dtype()}};
  const Tensor statistics_{"statistics", args_.statistics, kFloat32};
  const Tensor loss_ = forward_only("loss", args_.loss, kFloat32);
  const Tensor lse_ = forward_only("lse", args_.lse, kFloat32);
  const Tensor entropy_ = forward_only("entropy", args_.entropy, kFloat32);
  const Tensor argmax_ = forward_only("argmax", args_.argmax, kInt64);
  const Tensor rank_ = forward_only("rank", args_.rank, kInt64);
  const Tensor top_classes_ = forward_only("top_classes", args_.top_classes, kInt64);
  const Tensor top_log_probs_ = forward_only("top_log_probs", args_.top_log_probs, kFloat32);
  const Tensor given_log_probs_ = forward_only("given_log_probs", args_.given_log_probs, kFloat32);
  const StatusWord status_{call_};

  RowLayout layout_{leading_};
  Operands operands_;
  device::CrossEntropyArguments arguments_{};
  Problem problem_;
};

}  // namespace

void cross_entropy(Runtime& runtime, const kiln_cross_entropy_args& args, const kiln_call& call) {
  CheckedCall(args, call, /*backward=*/false).launch(runtime);
}

void cross_entropy_backward(Runtime& runtime, const kiln_cross_entropy_args& args,
                            const kiln_call& call) {
  CheckedCall(args, call, /*backward=*/true).launch(runtime);
}

std::size_t cross_entropy_workspace_bytes(const kiln_cross_entropy_args& args) {
  const Tensor logits("logits", args.logits, kFloats);
  // With a gradient, so that the size serves a later backward call too.
  const Problem problem{.target = Tensor("target", args.target, kTargets).dtype(),
                        .reduction = args.target != nullptr ? reduction_of(args) : Reduction::kNone,
                        .grad = true,
                        .z_loss = {args.z_loss != nullptr}};
  return codegen::CrossEntropyWorkspace(problem, count_rows(logits, leading_dimensions(logits)))
      .size;
}

}  // namespace kiln::runtime
