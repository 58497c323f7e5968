#include <algorithm>

#include "codegen/ops/normalize/problem.h"
#include "runtime/core/operands.h"
#include "runtime/core/public_call.h"
#include "runtime/core/row_layout.h"
#include "runtime/core/scalar.h"
#include "runtime/ops/normalize/entry.h"
#include "runtime/support/reject.h"

namespace kiln::runtime {
namespace {

using Args = kiln_normalize_args;
using Problem = codegen::NormalizeProblem;

constexpr float kDefaultEps = 1e-5F;

// The most thread groups that leave partial sums. It is a multiple of any block's, and keeps the
// partials small beside the rows.
std::int64_t max_groups(std::int64_t rows, std::int64_t columns) {
  constexpr std::int64_t kMaxPerBlock = 1024;
  constexpr std::int64_t kMaxSums = 1 << 22;
  return std::min(
      rows, columns <= kMaxSums / kMaxPerBlock
                ? codegen::round_up(std::min<std::int64_t>(kMaxSums / columns, 16384), kMaxPerBlock)
                : std::max<std::int64_t>(kMaxSums / columns, 1));
}

std::size_t partial_bytes(std::int64_t rows, std::int64_t columns, int gradients) {
  return max_groups(rows, columns) * columns * gradients * sizeof(float);
}

Problem problem_for(const Args& args, bool backward) {
  const int function = value_of(args.function);
  if (function < KILN_ROW_FUNCTION_SOFTMAX || function > KILN_ROW_FUNCTION_RMS_NORM)
    reject("function is {}, but must be a kiln_row_function", function);
  return {.function = static_cast<codegen::RowFunction>(function), .backward = backward};
}

// The rows that the call starts from.
Tensor source_of(const Args& args, const Problem& problem) {
  if (!problem.backward) return {"input", args.input, kFloats};
  if (!problem.is_norm()) return {"out", args.out, kFloats};
  if (args.sum == nullptr && args.residual == nullptr) return {"input", args.input, kFloats};
  return {"sum", args.sum, kFloats};
}

// One call, checked on construction. Its tensors have the roles that NormalizeArguments describes.
class CheckedCall {
 public:
  CheckedCall(const Args& args, bool backward)
      : problem_(problem_for(args, backward)),
        input_(source_of(args, problem_)),
        leading_(leading_dimensions(input_, "elements")),
        rows_(count_rows(input_, leading_)),
        other_(backward ? like_input("grad_output", args.grad_output)
                        : like_input("residual", args.residual)),
        sum_(backward ? like_input("grad_sum", args.grad_sum) : like_input("sum", args.sum)),
        out_(backward ? like_input("grad_input", args.grad_input) : like_input("out", args.out)),
        weight_(parameter("weight", args.weight, kFloats)),
        bias_(parameter("bias", backward ? nullptr : args.bias, parameter_types())),
        grad_weight_(
            parameter("grad_weight", backward ? args.grad_weight : nullptr, parameter_types())),
        grad_bias_(parameter("grad_bias", backward ? args.grad_bias : nullptr, parameter_types())),
        statistics_("statistics", args.statistics, {DType::kFloat32}) {
    if (!out_ || (backward && !other_)) reject("{} must be given", (out_ ? other_ : out_).name());
    if (!backward && sum_ && !other_) reject("sum is given, so residual must be too");
    check_norm(args);
    bind(args);
    describe();
    check_memory();
  }

  void launch(Runtime& runtime, const kiln_call& call) {
    const int gradients = problem_.summed_gradients();
    const std::size_t bytes = partial_bytes(rows_, problem_.columns, gradients);
    Workspace::check(call, bytes, operands_);
    Executor& executor = runtime.executor(operands_.device(), call.stream);
    const auto entry = [&] { return entry_with_rows(problem_, rows_); };
    const PublicCall scope(entry);
    const LoadedPlan& plan = executor.plan_for(problem_, {rows_});
    if (gradients == 0) return plan.launch(rows_, &arguments_, call.stream);

    const Workspace workspace(executor.device(), call, bytes);
    const codegen::Launch& of_rows = plan.plan().launches.front();
    const codegen::Launch& of_sums = plan.plan().launches.back();
    const std::int64_t groups =
        std::min<std::int64_t>(of_rows.tiles.max_workers, max_groups(rows_, problem_.columns));
    arguments_.groups = static_cast<device::u32>(
        groups == rows_ ? groups : groups - groups % of_rows.rows_per_group);
    arguments_.partials = workspace.at<float>(0);
    Launcher kernels(plan, call.stream);
    kernels.enqueue(of_rows, of_rows.blocks(arguments_.groups), &arguments_);
    kernels.enqueue(of_sums, of_sums.blocks(std::int64_t{problem_.columns} * gradients),
                    &arguments_);
  }

 private:
  Tensor like_input(const char* name, const DLTensor* given) const {
    const Tensor tensor(name, given, {input_.dtype()});
    if (!tensor) return tensor;
    tensor.require_shape(input_.shape());
    tensor.require_contiguous_rows();
    return tensor;
  }

  DTypes parameter_types() const { return weight_ ? DTypes{weight_.dtype()} : kFloats; }

  Tensor parameter(const char* name, const DLTensor* given, DTypes types) const {
    const Tensor tensor(name, given, types);
    if (!tensor) return tensor;
    tensor.require_shape({}, input_.width());
    tensor.require_contiguous();
    return tensor;
  }

  void check_norm(const Args& args) const {
    if (!problem_.is_norm() && (statistics_ || args.eps != nullptr))
      reject("only a norm has statistics and eps");
    if (problem_.is_norm() && problem_.backward && !statistics_)
      reject("statistics must be given to the backward call; the forward call writes them");
    if (!statistics_) return;
    statistics_.require_shape(leading_, 2);
    statistics_.require_contiguous();
  }

  void bind(const Args& args) {
    input_.require_contiguous_rows();
    RowLayout layout(leading_);
    layout.add(input_, arguments_.input);
    layout.add(other_, arguments_.other);
    layout.add(sum_, arguments_.sum);
    layout.add(out_, arguments_.out);
    arguments_.shape = layout.finish();
    arguments_.columns = static_cast<int>(input_.width());
    arguments_.eps = args.eps != nullptr ? checked("eps", args.eps, kNotNegative) : kDefaultEps;
    arguments_.weight = weight_.data();
    arguments_.bias = bias_.data();
    arguments_.statistics = statistics_.data<float>();
    arguments_.grad_weight = grad_weight_.data();
    arguments_.grad_bias = grad_bias_.data();
  }

  void describe() {
    problem_.columns = arguments_.columns;
    problem_.rows = codegen::RowBucket(rows_);
    problem_.dtype = input_.dtype();
    for (const device::RowView* view : {&arguments_.input, &arguments_.other, &arguments_.sum}) {
      if (view->data == nullptr) continue;
      problem_.alignment =
          std::max(problem_.alignment, alignment_of(*view, arguments_.out, problem_.dtype));
    }
    problem_.weight = weight_.dtype();
    problem_.bias = (problem_.backward ? grad_bias_ : bias_).dtype();
    problem_.residual = static_cast<bool>(problem_.backward ? sum_ : other_);
    problem_.grad_weight = static_cast<bool>(grad_weight_);
    problem_ = problem_.canonical();
  }

  void check_memory() {
    operands_.read(input_, other_, weight_, bias_);
    if (problem_.backward) {
      operands_.read(sum_, statistics_);
      operands_.write(out_);
      operands_.write_contiguous(grad_weight_, grad_bias_);
    } else {
      operands_.write(out_, &input_);
      operands_.write(sum_, &other_);
      operands_.write(statistics_);
    }
  }

  Problem problem_;
  const Tensor input_;
  const Shape leading_;
  const std::int64_t rows_;
  const Tensor other_;
  const Tensor sum_;
  const Tensor out_;
  const Tensor weight_;
  const Tensor bias_;
  const Tensor grad_weight_;
  const Tensor grad_bias_;
  const Tensor statistics_;
  Operands operands_;
  device::NormalizeArguments arguments_ = {};
};

}  // namespace

void normalize(Runtime& runtime, const Args& args, const kiln_call& call, bool backward) {
  CheckedCall(args, backward).launch(runtime, call);
}

WorkspaceBytes normalize_workspace_bytes(const Runtime* /*runtime*/, const Args& args,
                                         bool backward) {
  const Tensor source = source_of(args, problem_for(args, backward));
  const std::int64_t rows = count_rows(source, leading_dimensions(source, "elements"));
  const int gradients = int{args.grad_weight != nullptr} + int{args.grad_bias != nullptr};
  return WorkspaceBytes::exactly(partial_bytes(rows, source.width(), backward ? gradients : 0));
}

}  // namespace kiln::runtime
