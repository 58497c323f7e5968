// The loss runs on the values as they are. Expressions before it make the targets, which ignore
// every row that has none. Those after it blank what it says of such rows, and sum each segment.
#include <algorithm>
#include <array>
#include <limits>
#include <type_traits>

#include "codegen/arithmetic.h"
#include "codegen/ops/scale/problem.h"
#include "runtime/core/scalar.h"
#include "runtime/ops/cross_entropy/entry.h"
#include "runtime/ops/cross_entropy/loss_call.h"
#include "runtime/ops/jagged_evaluate/evaluation.h"
#include "runtime/ops/jagged_evaluate/formulas.h"
#include "runtime/ops/jagged_evaluate/operators.h"
#include "runtime/ops/jagged_evaluate/recorded.h"
#include "runtime/ops/jagged_loss/entry.h"
#include "runtime/ops/jagged_loss/loss_line.h"
#include "runtime/ops/linear_cross_entropy/entry.h"
#include "runtime/ops/linear_cross_entropy/shapes.h"
#include "runtime/segments/named_tensors.h"
#include "runtime/support/reject.h"

namespace kiln::runtime {
namespace {

using Plain = kiln_cross_entropy_args;
using Linear = kiln_linear_cross_entropy_args;

constexpr std::size_t kAlignment = 256;

// The loss's arguments with their rows in the workspace, and the requests around it.
template <class Loss>
class JaggedLoss {
 public:
  JaggedLoss(const kiln_jagged_loss_args& args, const Loss& loss, bool backward)
      : args_(args), loss_(loss), backward_(backward) {
    if (args.offsets == nullptr) reject("offsets must be given");
    const JaggedTensor target = required_tensor("target", jagged(loss.target), kIndices);
    if (target.rank() != 2) target.values().reject_shape("have one dimension");
    if (args.shift < 0) reject("shift is {}, but must be at least 0", args.shift);
    if constexpr (std::is_same_v<Loss, Linear>) {
      if (loss.shift != 0) reject("the loss's own shift would cross segments, so it must be 0");
    }
    const bool by_segment = args.segment_loss != nullptr || args.grad_segment_loss != nullptr;
    if (by_segment && value_of(loss.reduction) != KILN_REDUCTION_NONE)
      reject("segment_loss and grad_segment_loss need the reduction none");
    if (args.grad_segment_loss != nullptr &&
        (loss.grad_output.value != nullptr || loss.grad_output.tensor != nullptr))
      reject("grad_output and grad_segment_loss are both given, but only one may be");
    rows_ = target.values().width();
    given_target_ = std::exchange(loss_.target, scratch(DType::kInt64));
    if (args.grad_segment_loss != nullptr) loss_.grad_output.tensor = scratch(DType::kFloat32);
    if (args.segment_loss != nullptr && !backward && loss.loss == nullptr)
      loss_.loss = scratch(DType::kFloat32);
  }
  JaggedLoss(const JaggedLoss&) = delete;
  JaggedLoss& operator=(const JaggedLoss&) = delete;
  ~JaggedLoss() = default;

  const Loss& loss() const { return loss_; }
  DLDevice device() const { return canonical(given_target_->device); }
  std::size_t scratch_bytes() const { return scratch_bytes_; }

  void place_scratch(void* memory) {
    for (DLTensor& tensor : scratch_) tensor.data = memory;
  }

  Requests targets() const {
    constexpr std::int64_t kSign = std::numeric_limits<std::int64_t>::min();
    static const std::string_view fill = formulas().at("targets.fill");
    static const std::string_view shift = formulas().at("targets.shift");
    static const std::string_view restore = formulas().at("targets.restore");
    Requests requests;
    Request& everywhere = requests.add(fill);
    everywhere.read("flipped", ignore_index() ^ kSign);
    everywhere.write({"shifted", dense(loss_.target)});

    Request& segments = requests.add(shift);
    segments.keeps_holes = true;
    segments.read({"target", jagged(given_target_)});
    segments.read("shift", args_.shift);
    segments.read("ignore_index", ignore_index());
    segments.read("sign", kSign);
    segments.write({"shifted", jagged(loss_.target)});

    Request& restored = requests.add(restore);
    restored.read({"flipped", dense(loss_.target)});
    restored.read("sign", kSign);
    restored.write({"shifted", dense(loss_.target)});
    return requests;
  }

  template <class Visit>
  void for_each_before(Visit visit) const {
    visit(targets());
    if (args_.grad_segment_loss == nullptr) return;
    Requests requests;
    Request& spread = requests.add("grad_segment_loss", kRaggedAxis);
    spread.read({"grad_segment_loss", dense(args_.grad_segment_loss), {DType::kFloat32}},
                Fit::kResult);
    spread.write({"grad_output", jagged(loss_.grad_output.tensor)});
    visit(requests);
  }

  template <class Visit>
  void for_each_after(Visit visit) const {
    if (backward_) return;
    if constexpr (std::is_same_v<Loss, Plain>) {  // The linear loss blanks them itself.
      blank_ignored("lse", loss_.lse, 0, visit);
      blank_ignored("entropy", loss_.entropy, 0, visit);
      blank_ignored("top_classes", loss_.top_classes, -1, visit);
      blank_ignored("top_log_probs", loss_.top_log_probs, 0, visit);
      blank_ignored("given_log_probs", loss_.given_log_probs, 0, visit);
    }
    if (args_.segment_loss == nullptr) return;
    Requests requests;
    Request& request = requests.add("sum(loss)", kRaggedAxis);
    request.read({"loss", jagged(loss_.loss)});
    request.write({"segment_loss", dense(args_.segment_loss), {DType::kFloat32}}, Fit::kResult);
    visit(requests);
  }

 private:
  static constexpr Axes kRaggedAxis = 0b10;

  std::int64_t ignore_index() const {
    return loss_.ignore_index != nullptr ? *loss_.ignore_index : kDefaultIgnoreIndex;
  }

  template <class Visit>
  void blank_ignored(const char* name, const DLTensor* output, std::int64_t blank,
                     Visit visit) const {
    const JaggedTensor checked(name, dense(output));
    // The loss refuses any other shape.
    if (!checked || checked.rank() < 1 || checked.rank() > 2 || checked.extent(0) != rows_) return;
    std::array<std::int64_t, 2> column = {rows_, 1};
    DLTensor target = *loss_.target;
    target.ndim = checked.rank();
    target.shape = column.data();
    Requests requests;
    Request& request = requests.add("where(target == ignore_index, blank, found)");
    request.read({"target", dense(&target)});
    request.read("ignore_index", ignore_index());
    request.read("blank", blank);
    request.read({"found", dense(output)});
    request.write(checked);
    visit(requests);
  }

  kiln_jagged_tensor jagged(const DLTensor* values) const {
    return {values, args_.offsets, args_.lengths, 1};
  }

  const DLTensor* scratch(DType dtype) {
    const DLTensor tensor{nullptr, args_.offsets->device, 1, to_dlpack(dtype), &rows_,
                          nullptr, scratch_bytes_};
    scratch_bytes_ += codegen::round_up(rows_ * size_of(dtype), kAlignment);
    return &scratch_.add(tensor);
  }

  const kiln_jagged_loss_args& args_;
  Loss loss_;
  bool backward_;
  const DLTensor* given_target_ = nullptr;
  std::int64_t rows_ = 0;
  FixedList<DLTensor, 3> scratch_;
  std::size_t scratch_bytes_ = 0;
};

template <class Dense>
ManifestEntry as_jagged(const ManifestEntry& dense) {
  codegen::Settings fields = dense.call.key();
  fields.erase("op");
  return {codegen::AnyProblem(codegen::with_settings(JaggedLossLine<Dense>{}, fields)),
          dense.sizes};
}

ManifestEntry entry_for(const Runtime& /*runtime*/, const Plain& loss, const kiln_call& call,
                        bool backward) {
  return as_jagged<codegen::CrossEntropyProblem>(cross_entropy_entry(loss, call, backward));
}

ManifestEntry entry_for(const Runtime& runtime, const Linear& loss, const kiln_call& call,
                        bool backward) {
  return as_jagged<codegen::LinearCrossEntropyProblem>(
      linear_cross_entropy_entry(runtime, loss, call, backward));
}

// Those of a forward call that has every output.
void add_expressions(DType target, bool is_linear, std::vector<codegen::AnyProblem>& problems) {
  constexpr std::int64_t kRows = 2;
  Descriptions tensors({});
  const auto column = [&](const char* name, DType dtype) {
    return tensors.output(name, dtype, {kRows});
  };
  kiln_jagged_loss_args args{};
  args.offsets = tensors.output("offsets", DType::kInt64, {kRows + 1});
  args.segment_loss = args.grad_segment_loss = column("segments", DType::kFloat32);
  Plain loss{};
  loss.target = column("target", target);
  loss.reduction = KILN_REDUCTION_NONE;
  if (!is_linear) {
    loss.lse = column("lse", DType::kFloat32);
    loss.top_classes = column("top_classes", DType::kInt64);
  }
  const JaggedLoss<Plain> jagged(args, loss, /*backward=*/false);
  const auto add = [&](const Requests& requests) {
    for (const Request& request : requests) problems.emplace_back(Evaluation(request).problem());
  };
  jagged.for_each_before(add);
  jagged.for_each_after(add);
}

template <class Loss, class Run>
void run_around(Run run, Runtime& runtime, const kiln_jagged_loss_args& args, const Loss& loss,
                const kiln_call& call, bool backward) {
  JaggedLoss<Loss> jagged(args, loss, backward);
  const std::size_t own = jagged.scratch_bytes();
  Workspace::check(call, own, {});
  const Workspace workspace(runtime.executor(jagged.device(), call.stream).device(), call, own);
  jagged.place_scratch(workspace.at<void>(0));

  kiln_call rest = call;
  if (call.workspace != nullptr) {
    rest.workspace = workspace.at<void>(own);
    rest.workspace_bytes -= own;
  }
  const auto describe = [&] { return entry_for(runtime, jagged.loss(), rest, backward); };
  const PublicCall scope(describe);
  // Until the loss has passed its own checks, only the workspace is written.
  jagged.for_each_after([&](const Requests& requests) {
    for (const Request& request : requests) Evaluation(request).prepare(runtime, rest);
  });
  const auto enqueue = [&](const Requests& requests) { evaluate(runtime, requests, rest); };
  jagged.for_each_before(enqueue);
  run(runtime, jagged.loss(), rest, backward);
  jagged.for_each_after(enqueue);
}

template <class Loss, class Query>
WorkspaceBytes bytes_around(Query query, const Runtime& runtime, const kiln_jagged_loss_args& args,
                            const Loss& loss, bool backward) {
  const JaggedLoss<Loss> jagged(args, loss, backward);
  std::size_t around = 0;
  const auto measure = [&](const Requests& requests) {
    around = std::max(around, workspace_bytes_for(requests));
  };
  jagged.for_each_before(measure);
  jagged.for_each_after(measure);
  const WorkspaceBytes bytes = query(&runtime, jagged.loss(), backward);
  return {jagged.scratch_bytes() + std::max(around, bytes.minimum),
          jagged.scratch_bytes() + std::max(around, bytes.preferred)};
}

}  // namespace

// With those that kiln.torch adds: it moves targets of another structure, sums each segment itself,
// and scales gradients.
std::vector<codegen::AnyProblem> around_a_jagged_loss(DType dtype, bool is_linear) {
  std::vector<codegen::AnyProblem> all;
  for (const DType target : {DType::kInt32, DType::kInt64}) {
    add_expressions(target, is_linear, all);
    all.push_back(
        recorded_call("jagged_targets",
                      {{"step", "move"},
                       {"inputs", fmt::format("target:{}[2,k4] sign=0", codegen::text_of(target))},
                       {"outputs", "out:int64[2,j4]"}}));
  }
  const codegen::Settings sum = {{"input", "fp32[2,j4]"}, {"dims", "1"}};
  for (codegen::Settings rest :
       {codegen::Settings{{"out", "fp32[2]"}},
        {{"backward", "true"}, {"grad_output", "fp32[2]"}, {"grad_input", "fp32[2,j4]"}}}) {
    rest.insert(sum.begin(), sum.end());
    all.push_back(recorded_call("jagged_sum", rest));
  }
  for (const DType scaled : {dtype, DType::kFloat32})
    all.emplace_back(codegen::ScaleProblem{scaled});
  return all;
}

void jagged_loss(Runtime& runtime, const kiln_jagged_loss_args& args, const kiln_call& call,
                 bool backward) {
  if (args.cross_entropy != nullptr) {
    run_around(cross_entropy, runtime, args, *args.cross_entropy, call, backward);
  } else {
    run_around(linear_cross_entropy, runtime, args, *args.linear_cross_entropy, call, backward);
  }
}

WorkspaceBytes jagged_loss_workspace_bytes(const Runtime* runtime,
                                           const kiln_jagged_loss_args& args, bool backward) {
  if (args.cross_entropy != nullptr)
    return bytes_around(cross_entropy_workspace_bytes, *runtime, args, *args.cross_entropy,
                        backward);
  return bytes_around(linear_cross_entropy_workspace_bytes, *runtime, args,
                      *args.linear_cross_entropy, backward);
}

}  // namespace kiln::runtime
