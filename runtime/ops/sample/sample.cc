#include <algorithm>
#include <cstdint>

#include "runtime/gemm/launcher.h"
#include "runtime/gemm/operand.h"
#include "runtime/ops/cross_entropy/entry.h"
#include "runtime/ops/linear_cross_entropy/entry.h"
#include "runtime/ops/sample/draw_call.h"
#include "runtime/ops/sample/entry.h"
#include "runtime/ops/sample/workspace.h"
#include "runtime/ops/scale/entry.h"
#include "runtime/support/reject.h"

namespace kiln::runtime {
namespace {

using enum codegen::SampleRole;

Tensor checked_matrix(const char* name, const DLTensor* given, DTypes types) {
  const Tensor tensor(name, given, types);
  if (!tensor) reject("{} must be given", name);
  if (tensor.rank() != 2 || tensor.shape()[0] > 1 << 30 || tensor.width() < 1 ||
      tensor.width() > 1 << 30)
    tensor.reject_shape("be a matrix, with at most 2^30 rows and from 1 to 2^30 columns");
  tensor.require_contiguous_rows();
  return tensor;
}

device::Matrix rows_of(const Tensor& matrix, std::int64_t first, std::int64_t count) {
  device::Matrix rows =
      operand_of(matrix.data<std::byte>(), matrix.stride(0), matrix.shape()[0], matrix.width());
  rows.data = matrix.data<std::byte>() + first * rows.stride * size_of(matrix.dtype());
  rows.rows = static_cast<int>(count);
  return rows;
}

// The two sources of logits. Each enqueues what reduces a block of them to strips.
class Logits {
 public:
  using Args = kiln_sample_args;
  using LossArgs = kiln_cross_entropy_args;
  static constexpr auto kLoss = cross_entropy;

  explicit Logits(const Args& args)
      : args_(args), logits_(checked_matrix("logits", args.logits, kFloats)) {}

  DrawCall draw() const { return {args_, logits_.shape()[0], logits_.width(), logits_.dtype()}; }
  static codegen::SampleProblem problem(const DrawCall& call) { return call.problem; }
  void read(Operands& operands) const { operands.read(logits_); }

  void enqueue(GemmLauncher& /*kernels*/, device::SampleArguments& arguments) const {
    arguments.logits = rows_of(logits_, arguments.first_row, arguments.rows);
  }

  void give_to(LossArgs& loss) const { loss.logits = args_.logits; }
  static WorkspaceBytes loss_bytes(const Runtime* runtime, const LossArgs& loss) {
    return cross_entropy_workspace_bytes(runtime, loss, /*backward=*/false);
  }

 private:
  const Args& args_;
  Tensor logits_;
};

class Head {
 public:
  using Args = kiln_linear_sample_args;
  using LossArgs = kiln_linear_cross_entropy_args;
  static constexpr auto kLoss = linear_cross_entropy;

  explicit Head(const Args& args)
      : args_(args),
        input_(checked_matrix("input", args.input, kFloats)),
        weight_(checked_matrix("linear_weight", args.linear_weight, {input_.dtype()})),
        bias_("linear_bias", args.linear_bias, kFloats) {
    weight_.require_shape(weight_.shape().first(1), input_.width());
    for (const Tensor* each : {&input_, &weight_}) {
      if (!gemm_can_read(rows_of(*each, 0, each->shape()[0]), each->dtype()))
        each->reject_strides("have rows that start at rising multiples of 16 bytes");
    }
    if (!bias_) return;
    bias_.require_shape(weight_.shape().first(1));
    bias_.require_contiguous();
  }

  DrawCall draw() const {
    return {sample_part(args_), input_.shape()[0], weight_.shape()[0], input_.dtype()};
  }
  codegen::LinearSampleProblem problem(const DrawCall& call) const {
    return codegen::LinearSampleProblem{call.problem, static_cast<int>(input_.width()),
                                        bias_.dtype()}
        .canonical();
  }
  void read(Operands& operands) const { operands.read(input_, weight_, bias_); }

  void enqueue(GemmLauncher& kernels, device::SampleArguments& arguments) const {
    arguments.bias = bias_.data();
    arguments.logits = arguments.stored;
    kernels.gemm_if_planned(
        kGemm,
        {.a = {{}, rows_of(input_, arguments.first_row, arguments.rows)},
         .b = {{}, rows_of(weight_, 0, arguments.classes)},
         .rows = {nullptr, 0, arguments.rows},
         .columns = arguments.classes,
         .depth = {nullptr, 0, static_cast<int>(input_.width())},
         .early_tiles =
             arguments.first_row == 0 ? GemmLauncher::tiles_to_cover_a_launch(input_.width()) : 0},
        arguments);
  }

  void give_to(LossArgs& loss) const {
    loss.input = args_.input;
    loss.linear_weight = args_.linear_weight;
    loss.linear_bias = args_.linear_bias;
  }
  static WorkspaceBytes loss_bytes(const Runtime* runtime, const LossArgs& loss) {
    return linear_cross_entropy_workspace_bytes(runtime, loss, /*backward=*/false);
  }

 private:
  const Args& args_;
  Tensor input_;
  Tensor weight_;
  Tensor bias_;
};

// One call, checked on construction.
template <class Source>
class Sampling {
 public:
  explicit Sampling(const typename Source::Args& args)
      : args_(args),
        source_(args),
        draw_(source_.draw()),
        problem_(source_.problem(draw_)),
        rows_(draw_.arguments.rows),
        layout_(rows_, std::max(draw_.arguments.classes, 1), problem_.stores_logits()) {}

  WorkspaceBytes workspace_bytes(const Runtime* runtime) {
    if (!draw_.problem.batch_invariant) return layout_.bytes({});
    const DLTensor temperatures = temperatures_at(nullptr);
    return layout_.bytes(Source::loss_bytes(runtime, loss_args(temperatures)));
  }

  void launch(Runtime& runtime, const kiln_call& call) {
    const StatusWord status(call);
    Operands operands;
    source_.read(operands);
    draw_.check_memory(operands);
    operands.write(status.tensor());
    const std::size_t bytes = bytes_within(call, workspace_bytes(&runtime));
    Workspace::check(call, bytes, operands);
    Executor& executor = runtime.executor(operands.device(), call.stream);
    const auto entry = [&] { return entry_with_rows(problem_, rows_); };
    const PublicCall scope(entry);
    const LoadedPlan& plan = executor.plan_for(problem_, {rows_});
    if (rows_ == 0) return;

    const Workspace workspace(executor.device(), call, bytes);
    device::SampleArguments& arguments = draw_.arguments;
    const std::int64_t block_rows = layout_.rows_in(bytes);
    arguments.fault = status.on(executor.device());
    arguments.gemms = workspace.at<device::GemmCounterRing>(0);
    arguments.settings = workspace.at<device::RowSettings>(SampleWorkspace::settings());
    arguments.loss_temperatures = workspace.at<float>(layout_.temperatures());
    arguments.stored = {workspace.at<float>(layout_.block()), layout_.stored_stride(), 0, 0};
    arguments.summaries = workspace.at<device::StripSummary>(layout_.summaries(block_rows));
    GemmLauncher kernels(plan, executor.device(), call.stream, arguments.gemms);
    kernels.launch(kPrepare, rows_, arguments);
    for (std::int64_t first = 0; first < rows_; first += block_rows)
      enqueue_block(kernels, first, std::min(block_rows, rows_ - first));
    if (!draw_.problem.batch_invariant) return;

    kiln_call rest = call;
    rest.workspace = arguments.stored.data;
    rest.workspace_bytes = bytes - layout_.block();
    take_loss(runtime, rest);
  }

 private:
  static std::size_t bytes_within(const kiln_call& call, WorkspaceBytes wanted) {
    if (call.workspace == nullptr && call.workspace_bytes == 0) return wanted.preferred;
    if (call.workspace_bytes < wanted.minimum) {
      reject("workspace_bytes is {}, but this call needs at least {}", call.workspace_bytes,
             wanted.minimum);
    }
    return std::min(call.workspace_bytes, wanted.preferred);
  }

  void enqueue_block(GemmLauncher& kernels, std::int64_t first, std::int64_t rows) {
    device::SampleArguments& arguments = draw_.arguments;
    arguments.first_row = static_cast<int>(first);
    arguments.rows = static_cast<int>(rows);
    if (arguments.classes > 0) summarise_strips(kernels);  // A shard may be all padding.
    kernels.launch(kDraw, rows, arguments);
  }

  void summarise_strips(GemmLauncher& kernels) {
    device::SampleArguments& arguments = draw_.arguments;
    const std::int64_t rows = arguments.rows;
    source_.enqueue(kernels, arguments);
    if (const codegen::Launch* summarise = kernels.find(kSummarise)) {
      kernels.enqueue(*summarise,
                      rows * codegen::ceil_div(arguments.classes, summarise->tiles.columns),
                      &arguments);
    }
  }

  DLTensor temperatures_at(float* data) {
    return {data, args_.token->device, 1, to_dlpack(DType::kFloat32), &rows_, nullptr, 0};
  }

  typename Source::LossArgs loss_args(const DLTensor& temperatures) const {
    typename Source::LossArgs loss = {};
    source_.give_to(loss);
    loss.target = args_.token;
    loss.reduction = KILN_REDUCTION_NONE;
    loss.softcap = args_.softcap;
    loss.temperature.tensor = &temperatures;
    loss.valid_classes = args_.valid_classes;
    loss.batch_invariant = true;
    loss.loss = args_.log_prob;
    return loss;
  }

  // The loss's order of sums depends on its target, so only the loss itself can give its bits.
  void take_loss(Runtime& runtime, const kiln_call& call) {
    const DLTensor temperatures = temperatures_at(draw_.arguments.loss_temperatures);
    Source::kLoss(runtime, loss_args(temperatures), call, /*backward=*/false);
    const float minus_one = -1;
    kiln_scale_args negation = {};
    negation.input = negation.out = args_.log_prob;
    negation.factor.value = &minus_one;
    scale(runtime, negation, call, /*backward=*/false);
  }

  const typename Source::Args& args_;
  Source source_;
  DrawCall draw_;
  decltype(source_.problem(draw_)) problem_;
  std::int64_t rows_;
  SampleWorkspace layout_;
};

}  // namespace

void sample(Runtime& runtime, const kiln_sample_args& args, const kiln_call& call,
            bool /*backward*/) {
  Sampling<Logits>(args).launch(runtime, call);
}

WorkspaceBytes sample_workspace_bytes(const Runtime* runtime, const kiln_sample_args& args,
                                      bool /*backward*/) {
  return Sampling<Logits>(args).workspace_bytes(runtime);
}

void linear_sample(Runtime& runtime, const kiln_linear_sample_args& args, const kiln_call& call,
                   bool /*backward*/) {
  Sampling<Head>(args).launch(runtime, call);
}

WorkspaceBytes linear_sample_workspace_bytes(const Runtime* runtime,
                                             const kiln_linear_sample_args& args,
                                             bool /*backward*/) {
  return Sampling<Head>(args).workspace_bytes(runtime);
}

}  // namespace kiln::runtime
