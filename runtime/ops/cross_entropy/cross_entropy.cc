#include <limits>

#include "runtime/ops/cross_entropy/entry.h"
#include "runtime/ops/cross_entropy/loss_call.h"
#include "runtime/support/reject.h"

namespace kiln::runtime {
namespace {

using Problem = codegen::CrossEntropyProblem;

std::int64_t class_stride(const Tensor& tensor) {
  return tensor.width() == 1 || tensor.elements() == 0 ? 1 : tensor.stride(tensor.rank() - 1);
}

// One call, checked on construction and turned into a problem and the kernels' arguments.
class CheckedCall {
 public:
  CheckedCall(const kiln_cross_entropy_args& args, const kiln_call& call, bool backward)
      : call_(call),
        logits_("logits", args.logits, kFloats),
        leading_(leading_dimensions(logits_, "classes")),
        target_logit_("target_logit", args.target_logit, kFloats),
        grad_logits_("grad_logits", args.grad_logits, {logits_.dtype()}),
        loss_(args, call, leading_, count_rows(logits_, leading_), logits_.width(),
              Problem::statistics_width(args.class_start != nullptr), backward) {
    arguments_.columns = static_cast<int>(logits_.width());
    arguments_.logit_stride = arguments_.gradient_stride = class_stride(logits_);
    loss_.layout.add(logits_, arguments_.logits);
    if (is_float(loss_.target.dtype())) loss_.target.require_contiguous_rows();
    target_logit_ ? bind_target_logit() : loss_.bind_weight(logits_.width());
    bind_gradient();
    arguments_.shape = loss_.layout.finish();
    describe();
    loss_.operands.read(logits_, target_logit_);
    loss_.check_memory();
    loss_.operands.write(grad_logits_, &logits_);
  }

  ManifestEntry entry() const { return entry_with_rows(problem_, loss_.rows); }

  void launch(Runtime& runtime) {
    const codegen::CrossEntropyWorkspace offsets(problem_, loss_.rows);
    Workspace::check(call_, offsets.size, loss_.operands);
    Executor& executor = runtime.executor(loss_.operands.device(), call_.stream);
    const auto describe = [&] { return entry(); };
    const PublicCall scope(describe);
    const LoadedPlan& plan = executor.plan_for(problem_, {loss_.rows});
    const Workspace workspace(executor.device(), call_, offsets.size);
    bind_sums(problem_, loss_.loss, workspace.at<device::Divisors>(0),
              workspace.at<float>(offsets.row_loss), workspace.at<float>(offsets.row_z_loss),
              arguments_);
    arguments_.finished_rows = workspace.at<device::u64>(0);
    arguments_.fault = loss_.status.on(executor.device());
    plan.launch(loss_.rows, &arguments_, call_.stream);
  }

 private:
  // The columns are partial lse values, so they do not say how many classes there are.
  void bind_target_logit() {
    if (target_logit_.shape().size() == leading_.size()) {
      target_logit_.require_shape(leading_);
      arguments_.target_limit =
          loss_.weight ? loss_.weight.require_rows({}) : std::numeric_limits<std::int64_t>::max();
    } else {
      arguments_.target_limit = target_logit_.require_rows(leading_);
      arguments_.target_logit_stride = target_logit_.stride(target_logit_.rank() - 1);
    }
    loss_.layout.add(target_logit_, arguments_.target_logit);
    loss_.bind_weight(arguments_.target_limit);
  }

  void bind_gradient() {
    if (loss_.backward) {
      if (!grad_logits_) reject("grad_logits must be given to the backward call");
      arguments_.saved_statistics = loss_.statistics.data<const float>();
    } else {
      arguments_.statistics = loss_.statistics.data<float>();
    }
    if (!grad_logits_) return;
    grad_logits_.require_shape(logits_.shape());
    arguments_.gradient_stride = class_stride(grad_logits_);
    loss_.layout.add(grad_logits_, arguments_.grad_logits);
  }

  void describe() {
    problem_.classes = static_cast<int>(logits_.width());
    problem_.alignment = alignment_of(arguments_.logits, arguments_.grad_logits, logits_.dtype());
    problem_.dtype = logits_.dtype();
    problem_.target_logit = target_logit_.dtype();
    problem_.strided = arguments_.logit_stride != 1 || arguments_.gradient_stride != 1;
    problem_.grad = static_cast<bool>(grad_logits_);
    problem_.valid_classes = {loss_.args.valid_classes != nullptr};
    problem_ = problem_.canonical();
  }

  const kiln_call& call_;
  const Tensor logits_;
  const Shape leading_;
  const Tensor target_logit_;
  const Tensor grad_logits_;
  LossCall loss_;
  device::CrossEntropyArguments& arguments_ = loss_.arguments;
  Problem problem_ = loss_.problem();
};

}  // namespace

void cross_entropy(Runtime& runtime, const kiln_cross_entropy_args& args, const kiln_call& call,
                   bool backward) {
  CheckedCall(args, call, backward).launch(runtime);
}

ManifestEntry cross_entropy_entry(const kiln_cross_entropy_args& args, const kiln_call& call,
                                  bool backward) {
  return CheckedCall(args, call, backward).entry();
}

WorkspaceBytes cross_entropy_workspace_bytes(const Runtime* /*runtime*/,
                                             const kiln_cross_entropy_args& args,
                                             bool /*backward*/) {
  const Tensor logits("logits", args.logits, kFloats);
  // With a gradient, so that the size serves a later backward call too.
  const Problem problem{.target = Tensor("target", args.target, kTargets).dtype(),
                        .reduction = args.target != nullptr ? reduction_of(args.reduction)
                                                            : codegen::Reduction::kNone,
                        .grad = true,
                        .z_loss = {args.z_loss != nullptr}};
  const std::int64_t rows = count_rows(logits, leading_dimensions(logits, "classes"));
  return WorkspaceBytes::exactly(codegen::CrossEntropyWorkspace(problem, rows).size);
}

}  // namespace kiln::runtime
