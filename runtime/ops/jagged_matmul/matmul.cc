#include "runtime/ops/jagged_matmul/matmul.h"

#include <algorithm>

#include "runtime/ops/jagged_evaluate/evaluation.h"
#include "runtime/ops/jagged_matmul/entry.h"
#include "runtime/support/reject.h"

namespace kiln::runtime {

Matmul::Matmul(const kiln_jagged_matmul_args& args, bool backward, bool may_tile)
    : factors_(args),
      structure_(factors_.input.is_jagged() ? args.input : args.other),
      bias_(backward ? "grad_bias" : "bias", dense(backward ? args.grad_bias : args.bias),
            {factors_.dtype()}),
      backward_(backward),
      may_tile_(may_tile),
      allows_tf32_(args.allow_tf32) {
  if (bias_ && factors_.other.is_jagged())
    reject("{} needs an `other` that is dense", bias_.values().name());
  if (bias_) bias_.values().require_shape({}, factors_.extents[factors_.n()]);
  const Factor& input = factors_.input;
  const Factor& other = factors_.other;
  if (!backward) {
    multiply(input, other, others_.add(factors_.like_result("out", args.out)));
    return;
  }
  const Factor& upstream = others_.add(factors_.like_result("grad_output", args.grad_output));
  if (args.grad_input.values != nullptr)
    multiply(upstream, other, others_.add(factors_.like(input, "grad_input", args.grad_input)));
  if (args.grad_other.values != nullptr)
    multiply(input, upstream, others_.add(factors_.like(other, "grad_other", args.grad_other)));
  if (bias_) {
    Axes leading;
    for (int axis = 0; axis + 1 < upstream.tensor.rank(); ++axis) leading.set(axis);
    Request& request = requests_.add("sum(grad_output)", leading);
    request.read(upstream.tensor);
    request.write(bias_, Fit::kResult);
  }
  if (gemms_.empty() && requests_.empty()) reject("a gradient to write must be given");
}

void Matmul::multiply(const Factor& x, const Factor& y, const Factor& result) {
  const Tensor bias = backward_ ? Tensor() : bias_.values();
  if (const auto gemm = GroupedGemm::of(factors_, x, y, result, bias); gemm && may_tile_) {
    gemms_.add(*gemm);
    return;
  }
  Axes summed;
  for (int axis = 0; axis < factors_.axes; ++axis) {
    const bool is_kept = result.is_jagged() && (axis == 0 || axis == factors_.ragged);
    summed[axis] = !is_kept && result.extents[axis] == 1;
  }
  Request& request = requests_.add(bias ? "sum(x * y) + bias" : "sum(x * y)", summed);
  request.read(view_of("x", x));
  request.read(view_of("y", y));
  if (bias) request.read(bias_);
  request.write(view_of("out", result), Fit::kResult);
}

JaggedTensor Matmul::view_of(const char* name, const Factor& factor) {
  const Tensor& values = factor.tensor.values();
  View& view = views_.add(View{{}, factor.extents, factor.strides});
  const int first = factor.is_jagged() ? 1 : 0;
  view.values = {values.data(),
                 values.device(),
                 factors_.axes - first,
                 to_dlpack(values.dtype()),
                 &view.extents[first],
                 &view.strides[first],
                 0};
  if (!factor.is_jagged()) return {name, dense(&view.values)};
  return {name, {&view.values, structure_.offsets, structure_.lengths, factors_.ragged}};
}

Inspection Matmul::inspect(const kiln_jagged_matmul_args& args, bool backward) {
  const Matmul call(args, backward);
  Inspection inspection;
  for (const GroupedGemm& gemm : call.gemms_) inspection.problems.emplace_back(gemm.problem());
  for (const Request& request : call.requests_) Evaluation(request).add_to(inspection);
  // Beside the batch, M, K and N, one axis of heads always merges. More do so only at some strides.
  if (call.factors_.axes > 5)
    inspection.companions = runtime::inspect(Matmul(args, backward, false).requests_).problems;
  return inspection;
}

std::size_t Matmul::workspace_bytes() const {
  std::size_t bytes = workspace_bytes_for(requests_);
  for (const GroupedGemm& gemm : gemms_) bytes = std::max(bytes, gemm.bytes_for_any_smaller());
  return bytes;
}

// Nothing is written unless all the parts can run. They take turns with one workspace.
void Matmul::run(Runtime& runtime, const kiln_call& call) {
  const StatusWord status(call);
  Operands operands;
  operands.read(factors_.input.tensor.values(), factors_.other.tensor.values());
  factors_.structure().read_structure(operands);
  backward_ ? operands.read(others_[0].tensor.values()) : operands.read(bias_.values());
  for (int i = backward_ ? 1 : 0; i < others_.size(); ++i)
    operands.write(others_[i].tensor.values());
  if (backward_) operands.write(bias_.values());
  operands.write(status.tensor());

  std::size_t bytes = 0;
  for (const GroupedGemm& gemm : gemms_) bytes = std::max(bytes, gemm.workspace_bytes());
  Workspace::check(call, bytes, operands);
  FixedList<Evaluation, Requests::kCapacity> evaluations;
  for (const Request& request : requests_)
    bytes = std::max(bytes, evaluations.add(request).prepare(runtime, call));
  Workspace::check(call, bytes, operands);
  Executor& executor = runtime.executor(operands.device(), call.stream);
  for (GroupedGemm& gemm : gemms_) gemm.prepare(executor);

  const Workspace workspace(executor.device(), call, bytes);
  for (GroupedGemm& gemm : gemms_)
    gemm.launch(executor.device(), call.stream, workspace.at<std::byte>(0),
                status.on(executor.device()), allows_tf32_);
  for (const Evaluation& evaluation : evaluations) evaluation.launch(call, workspace.at<void>(0));
}

void jagged_matmul(Runtime& runtime, const kiln_jagged_matmul_args& args, const kiln_call& call,
                   bool backward) {
  const auto describe = [&] { return recorded_matmul().entry_for(args, backward); };
  const PublicCall scope(describe);
  Matmul(args, backward).run(runtime, call);
}

WorkspaceBytes jagged_matmul_workspace_bytes(const Runtime* /*runtime*/,
                                             const kiln_jagged_matmul_args& args, bool backward) {
  return WorkspaceBytes::exactly(Matmul(args, backward).workspace_bytes());
}

const RecordedOperator& recorded_matmul() {
  using Args = kiln_jagged_matmul_args;
  // Never destroyed, as other threads may still make calls while the process exits.
  static const auto* const op = new RecordedOperator(
      "jagged_matmul", Args{},
      JaggedFunction<Args>{Matmul::inspect, jagged_matmul, jagged_matmul_workspace_bytes, true},
      {});
  return *op;
}

}  // namespace kiln::runtime
