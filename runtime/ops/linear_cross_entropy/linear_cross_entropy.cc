#include <algorithm>

#include "runtime/ops/cross_entropy/loss_call.h"
#include "runtime/ops/linear_cross_entropy/entry.h"
#include "runtime/ops/linear_cross_entropy/passes.h"
#include "runtime/support/reject.h"

namespace kiln::runtime {
namespace {

using Args = kiln_linear_cross_entropy_args;
using Problem = codegen::LinearCrossEntropyProblem;

// The type's epsilon over 32.
float automatic_threshold(DType dtype) {
  return dtype == DType::kBFloat16 ? 0x1p-12F : dtype == DType::kFloat16 ? 0x1p-15F : 0x1p-28F;
}

kiln_cross_entropy_args loss_part(const Args& args, const DLTensor* target) {
  kiln_cross_entropy_args loss = cross_entropy_part(args);
  loss.target = target;
  return loss;
}

// One call. Construction checks all but its memory, which a query for the workspace leaves alone.
class CheckedCall {
 public:
  CheckedCall(const Args& args, const kiln_call& call, bool backward)
      : args_(args),
        call_(call),
        shapes_(args),
        loss_args_(loss_part(args, shapes_.shifted_target())),
        loss_(loss_args_, call, shapes_.slot_shape(), shapes_.slots, shapes_.classes(),
              sizeof(device::SlotStatistics) / sizeof(float), backward),
        grad_lse_("grad_lse", args.grad_lse, nullptr, 0),
        grad_entropy_("grad_entropy", args.grad_entropy, nullptr, 0),
        bias_("linear_bias", args.linear_bias, kFloats),
        grad_input_(
            "grad_input", args.grad_input,
            {Problem::input_gradient_dtype(shapes_.input.dtype(), args.class_start != nullptr)}),
        grad_classifier_("grad_linear_weight", args.grad_linear_weight,
                         {shapes_.input.dtype(), DType::kFloat32}),
        grad_bias_("grad_linear_bias", args.grad_linear_bias, kFloats),
        saved_entropy_("entropy", backward && grad_entropy_.passed() ? args.entropy : nullptr,
                       kFloat32),
        accuracy_(loss_.forward_only("accuracy", args.accuracy, kFloat32)),
        filter_report_("filter_report", has_gradient() ? args.filter_report : nullptr, kFloat32),
        grad_given_("grad_given_log_probs", has_gradient() ? args.grad_given_log_probs : nullptr,
                    kFloat32),
        saved_classes_("given_classes", backward && grad_given_ ? args.given_classes : nullptr,
                       kIndices),
        saved_log_probs_("given_log_probs",
                         backward && grad_given_ ? args.given_log_probs : nullptr, kFloat32),
        mean_logit_(loss_.forward_only("mean_logit", args.mean_logit, kFloat32)),
        log_sum_sq_probs_(loss_.forward_only("log_sum_sq_probs", args.log_sum_sq_probs, kFloat32)),
        exponentials_("exponentials", args.exponentials, kFloat32) {
    check_chunking();
    shapes_.bind_rows(grad_input_, work_.arguments);
    bind_given_gradient();
    bind_slots();
    bind_filter();
    describe();
    bind_kept();
  }

  // cuBLAS may not be installed, so it covers Kiln's own GEMMs too.
  WorkspaceBytes workspace_bytes(const Runtime* runtime) {
    sizes_.uses_blas = false;
    const WorkspaceBytes bytes = bytes_of_route();
    sizes_.uses_blas = may_use_blas(problem_, runtime, shapes_.input);
    return sizes_.uses_blas ? WorkspaceBytes::covering(bytes, bytes_of_route()) : bytes;
  }

  ManifestEntry entry() {
    note_workspace();
    ManifestEntry entry = entry_with_rows(problem_, shapes_.rows);
    if (problem_.workspace_bytes)
      entry.sizes["workspace_bytes"] = std::to_string(call_.workspace_bytes);
    return entry;
  }

  void launch(Runtime& runtime) {
    check_memory();
    work_.blas = blas_for(problem_, runtime, shapes_.input, call_.stream);
    const codegen::LinearSchedule schedule = choose_schedule(runtime);
    const std::size_t bytes = schedule.bytes() + LinearWorkspace::kSlack;
    Workspace::check(call_, bytes, loss_.operands);
    Executor& executor = runtime.executor(loss_.operands.device(), call_.stream);
    note_workspace();
    const auto describe = [&] { return entry(); };
    const PublicCall scope(describe);
    const LoadedPlan& plan = executor.plan_for(problem_, {shapes_.rows});
    const Workspace workspace(executor.device(), call_, bytes);
    const LinearWorkspace lines(workspace.at<std::byte>(0));
    auto* const state = lines.at<device::LinearState>(schedule.state);
    bind_sums(problem_.loss, loss_.loss, &state->divisors, lines.at<float>(schedule.row_loss),
              lines.at<float>(schedule.row_z_loss), loss_.arguments);
    loss_.arguments.fault = loss_.status.on(executor.device());
    work_.arguments.slots = loss_.arguments;
    GemmLauncher launcher(plan, executor.device(), call_.stream, &state->gemms);
    LinearPasses(work_, schedule, lines, launcher).enqueue();
  }

 private:
  bool has_gradient() const { return grad_input_ || grad_classifier_ || grad_bias_; }
  bool filters() const { return args_.filter_eps != nullptr && has_gradient(); }
  bool filters_input() const { return filters() && grad_input_ && !args_.exact_grad_input; }
  bool filters_classifier() const {
    return filters() && (grad_classifier_ || grad_bias_) && !args_.exact_grad_linear_weight;
  }

  void check_chunking() const {
    if (args_.batch_chunk_size < 0)
      reject("batch_chunk_size is {}, but must be at least 0", args_.batch_chunk_size);
    if (const int policy = value_of(args_.acc_policy);
        policy < KILN_ACC_AUTO || policy > KILN_ACC_COMPACT) {
      reject("acc_policy is {}, but must be one of the KILN_ACC constants", policy);
    }
    if (args_.acc_dtype != nullptr)
      checked_dtype("acc_dtype", *args_.acc_dtype, {shapes_.input.dtype(), DType::kFloat32});
  }

  void bind_given_gradient() {
    if (!grad_given_) return;
    if (args_.given_classes == nullptr)
      reject("grad_given_log_probs is given, so given_classes must be too");
    if (loss_.backward) loss_.bind_given(saved_classes_, saved_log_probs_);
    grad_given_.require_shape(loss_.leading, loss_.arguments.given_count);
    grad_given_.require_contiguous_rows();
    loss_.layout.add(grad_given_, work_.arguments.grad_given);
  }

  void bind_slots() {
    device::LinearArguments& arguments = work_.arguments;
    loss_.bind_weight(shapes_.classes());
    grad_lse_.for_each_row(loss_.leading, loss_.layout, arguments.grad_lse);
    grad_entropy_.for_each_row(loss_.leading, loss_.layout, arguments.grad_entropy);
    loss_.arguments.shape = loss_.layout.finish();
    if (is_float(loss_.target.dtype()))
      arguments.probability_stride = loss_.target.stride(loss_.target.rank() - 1);
    arguments.statistics = loss_.statistics.data<device::SlotStatistics>();
    if (accuracy_) loss_.require_loss_shape(accuracy_);
    for (const Tensor* output : {&mean_logit_, &log_sum_sq_probs_}) {
      if (*output) output->require_shape(loss_.leading);
    }
    arguments.mean_logit = mean_logit_.data<float>();
    arguments.log_sum_sq_probs = log_sum_sq_probs_.data<float>();
    if (grad_entropy_.passed() && args_.entropy == nullptr)
      reject("grad_entropy is given, so entropy must be too");
    if (saved_entropy_) {
      saved_entropy_.require_shape(loss_.leading);
      saved_entropy_.require_contiguous();
      loss_.arguments.entropy = saved_entropy_.data<float>();
    }
  }

  void bind_filter() {
    if (args_.filter_eps == nullptr) {
      if (args_.filter_report != nullptr)
        reject("filter_report is given, so filter_eps must be too");
      return;
    }
    const float threshold = *args_.filter_eps == KILN_FILTER_AUTO
                                ? automatic_threshold(shapes_.input.dtype())
                                : checked("filter_eps", args_.filter_eps, kFraction);
    if (shapes_.positions > 1)
      reject("filter_eps needs a classifier with one position, but it has {}", shapes_.positions);
    if (filter_report_) filter_report_.require_shape({}, 2);
    work_.arguments.filter.threshold = filters_input() || filters_classifier() ? threshold : 0;
    work_.arguments.filter.report = filter_report_.data<float>();
  }

  void describe() {
    if (loss_.backward && !has_gradient())
      reject("the backward call must be given a gradient to write");
    if (has_gradient() && !loss_.target &&
        !(grad_lse_.passed() || grad_entropy_.passed() || grad_given_))
      reject("a gradient needs a target, or else grad_lse, grad_entropy or grad_given_log_probs");
    const Tensor& given = loss_.backward ? saved_classes_ : loss_.given_classes;
    problem_ = {.loss = loss_.problem(),
                .features = work_.arguments.features,
                .linear_weight = shapes_.classifier.dtype(),
                .linear_bias = bias_.dtype(),
                .grad_input = static_cast<bool>(grad_input_),
                .grad_linear_weight = grad_classifier_.dtype(),
                .grad_linear_bias = grad_bias_.dtype(),
                .grad_entropy = grad_entropy_.passed() && has_gradient(),
                .token_scaling = args_.token_scaling,
                .accuracy = static_cast<bool>(accuracy_),
                .filter_eps = {args_.filter_eps != nullptr},
                .grad_given_classes = grad_given_ ? given.dtype() : DType::kNone,
                .mean_logit = static_cast<bool>(mean_logit_),
                .log_sum_sq_probs = static_cast<bool>(log_sum_sq_probs_)};
    problem_.loss.classes = static_cast<int>(shapes_.classes());
    problem_.loss.dtype = shapes_.input.dtype();
    problem_.loss.rows = codegen::RowBucket(shapes_.rows);
    problem_ = problem_.canonical();
    sizes_ = {
        .rows = shapes_.rows,
        .slots = shapes_.slots,
        .positions = shapes_.positions,
        .classes = std::max(1, loss_.arguments.valid_classes),
        .converts_classifier = filters() || !shapes_.gemms_can_read_classifier(),
        .has_statistics = static_cast<bool>(loss_.statistics),
        .max_block_rows = args_.batch_chunk_size,
        .filters_input = filters_input(),
        .spare_bytes = spare_bytes(),
        .stages_classifier_gradient = !shapes_.blas_can_write(grad_classifier_, args_.accumulate)};
  }

  // A call that cannot use the exponentials still sees to their header.
  void bind_kept() {
    if (!exponentials_) return;
    exponentials_.require_rows({});
    if (!loss_.backward && has_gradient())
      reject("exponentials is for a later backward call, but this call is given gradients");
    const std::size_t bytes = exponentials_.elements() * sizeof(float);
    if (bytes < device::kLineBytes || problem_.loss.merge) return;
    work_.kept = exponentials_.data<std::byte>();
    if (reinterpret_cast<std::uintptr_t>(work_.kept) % device::kWidestAccess != 0)
      reject("exponentials must start at a multiple of 16 bytes");
    if (!problem_.may_use_exponentials() || problem_.filter_eps || shapes_.positions > 1 ||
        loss_.arguments.valid_classes == 0)
      return;
    const codegen::KeptLayout layout(sizes_.classes, problem_.loss.dtype);
    sizes_.kept_rows =
        std::min(layout.rows_in(bytes), codegen::round_up(sizes_.rows, device::kDepthGranule));
  }

  std::size_t spare_bytes() const {
    if (!grad_classifier_ || !grad_classifier_.is_contiguous() || args_.accumulate) return 0;
    const std::size_t bytes = grad_classifier_.elements() * size_of(grad_classifier_.dtype());
    return bytes - std::min(bytes, LinearWorkspace::kSlack);
  }

  void check_memory() {
    Operands& operands = loss_.operands;
    operands.read(shapes_.input, shapes_.classifier, bias_, grad_lse_.tensor(),
                  grad_entropy_.tensor(), saved_entropy_, grad_given_, saved_classes_,
                  saved_log_probs_);
    loss_.check_memory();
    operands.write_contiguous(accuracy_, filter_report_, mean_logit_, log_sum_sq_probs_,
                              exponentials_);
    for (const Tensor* gradient : {&grad_input_, &grad_classifier_, &grad_bias_})
      operands.write(*gradient);
  }

  // A small one makes GEMMs of other shapes, which are tuned apart.
  void note_workspace() {
    const std::size_t budget = call_.workspace_bytes;
    problem_.workspace_bytes = {problem_.may_lack_workspace() && budget != 0 &&
                                budget < Problem::kSmallWorkspaceBytes &&
                                budget < preferred_schedule().bytes()};
  }

  WorkspaceBytes bytes_of_route() const {
    const std::size_t minimum = codegen::LinearSchedule::minimum_bytes(problem_, sizes_);
    return {minimum + LinearWorkspace::kSlack,
            std::max(minimum, preferred_schedule().bytes()) + LinearWorkspace::kSlack};
  }

  codegen::LinearSchedule preferred_schedule() const {
    return codegen::LinearSchedule::preferred(problem_, sizes_,
                                              value_of(args_.acc_policy) == KILN_ACC_COMPACT);
  }

  codegen::LinearSchedule choose_schedule(const Runtime& runtime) {
    const std::size_t budget = call_.workspace_bytes;
    sizes_.uses_blas = work_.blas != nullptr;
    if (call_.workspace == nullptr && budget == 0) return preferred_schedule();
    const std::size_t usable = budget - std::min(budget, LinearWorkspace::kSlack);
    auto schedule = codegen::LinearSchedule::within(problem_, sizes_, usable);
    if (!schedule && runtime.options().gemm == codegen::GemmRoute::kAuto) {
      sizes_.uses_blas = false;  // Kiln's own GEMMs need a little less.
      schedule = codegen::LinearSchedule::within(problem_, sizes_, usable);
    }
    if (!schedule)
      reject("workspace_bytes is {}, but this call needs at least {}", budget,
             workspace_bytes(&runtime).minimum);
    return *schedule;
  }

  const Args& args_;
  const kiln_call& call_;
  const LinearShapes shapes_;
  const kiln_cross_entropy_args loss_args_;
  LossCall loss_;
  const ScalarArgument grad_lse_;
  const ScalarArgument grad_entropy_;
  const Tensor bias_;
  const Tensor grad_input_;
  const Tensor grad_classifier_;
  const Tensor grad_bias_;
  const Tensor saved_entropy_;
  const Tensor accuracy_;
  const Tensor filter_report_;
  const Tensor grad_given_;
  const Tensor saved_classes_;
  const Tensor saved_log_probs_;
  const Tensor mean_logit_;
  const Tensor log_sum_sq_probs_;
  const Tensor exponentials_;

  Problem problem_;
  codegen::LinearSizes sizes_{};
  LinearWork work_{
      .problem = problem_,
      .sizes = sizes_,
      .arguments = {},
      .all_classes = shapes_.classes(),
      .classifier = shapes_.class_rows(shapes_.classifier, /*has_features=*/true),
      .bias = shapes_.class_rows(bias_, /*has_features=*/false),
      .class_weights = {loss_.weight.data<std::byte>(), size_of(loss_.weight.dtype()), 1},
      .grad_classifier = shapes_.class_rows(grad_classifier_, /*has_features=*/true),
      .grad_bias = shapes_.class_rows(grad_bias_, /*has_features=*/false),
      .accumulate = args_.accumulate,
      .filters_classifier = filters_classifier(),
      .accuracy = accuracy_.data<float>(),
      .allows_tf32 = args_.allow_tf32};
};

}  // namespace

void linear_cross_entropy(Runtime& runtime, const Args& args, const kiln_call& call,
                          bool backward) {
  CheckedCall(args, call, backward).launch(runtime);
}

ManifestEntry linear_cross_entropy_entry(const Runtime& runtime, const Args& args,
                                         const kiln_call& call, bool backward) {
  CheckedCall checked(args, call, backward);
  checked.workspace_bytes(&runtime);  // It settles on a route for the GEMMs.
  return checked.entry();
}

WorkspaceBytes linear_cross_entropy_workspace_bytes(const Runtime* runtime, const Args& args,
                                                    bool backward) {
  const kiln_call no_call{};
  return CheckedCall(args, no_call, backward).workspace_bytes(runtime);
}

}  // namespace kiln::runtime
