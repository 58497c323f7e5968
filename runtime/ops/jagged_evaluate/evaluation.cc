#include "runtime/ops/jagged_evaluate/evaluation.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>
#include <vector>

#include "runtime/core/text_problem.h"
#include "runtime/support/reject.h"

namespace kiln::runtime {
namespace {

using device::Addressing;

const Request* with_checked_names(const Request* request) {
  for (const Argument& argument : request->arguments) check_name(argument.name());
  const auto is_tensor = [](const Argument& argument) {
    return static_cast<bool>(argument.tensor);
  };
  if (std::ranges::none_of(request->arguments, is_tensor)) reject("an operand must be a tensor");
  return request;
}

// Whether each thread reads just the elements that it would write in the same view.
bool moves_with(const Placement& input, const Placement& output) {
  return input.form.addressing == output.form.addressing && !input.form.is_table() &&
         input.present == output.present &&
         input.argument->tensor.values().is_same_view(output.argument->tensor.values());
}

}  // namespace

Evaluation::Evaluation(const Request& request)
    : request_(*with_checked_names(&request)), space_(request), layout_(space_) {}

codegen::EvaluateProblem Evaluation::problem() const {
  std::vector<codegen::NamedForm> forms;
  for (int i = 0; const Argument& argument : request_.arguments)
    forms.push_back({argument.name(), layout_.form_of(i++)});
  return codegen::EvaluateProblem{std::string(request_.expression), codegen::text_of(forms),
                                  layout_.traversal()}
      .canonical();
}

// A digest of all that problem() is made from, which takes no allocation.
codegen::PackedFields Evaluation::key() const {
  std::array<char, device::kMaxOperands*(kMaxNameBytes + 1 + sizeof(codegen::OperandForm))> forms;
  char* end = forms.data();
  for (int i = 0; const Argument& argument : request_.arguments) {
    const codegen::OperandForm form = layout_.form_of(i++);
    end = std::copy_n(argument.name(), std::strlen(argument.name()) + 1, end);
    end = std::copy_n(reinterpret_cast<const char*>(&form), sizeof form, end);
  }
  return with_digest(codegen::pack_fields(layout_.traversal()),
                     Digest::of({request_.expression, {forms.data(), end}}));
}

// The regular axes of dense operands may be lengths.
CallSize Evaluation::size() const {
  CallSize size = {layout_.largest_operand(), 1};
  if (space_.segments.offsets.data == nullptr && !space_.is_padded) return size;
  for (int axis = 0; axis < space_.rank; ++axis) {
    if (space_.is_regular(axis)) size.widths *= std::max<std::int64_t>(1, space_.extents[axis]);
  }
  return size;
}

// Where every reduced axis has extent 1, a dense output that could be either is no result.
std::optional<codegen::EvaluateProblem> Evaluation::with_whole_outputs() const {
  if (space_.segments.offsets.data != nullptr) return std::nullopt;
  codegen::EvaluateProblem whole = problem();
  std::vector<codegen::NamedForm> forms = codegen::parse_operands(whole.operands);
  bool differs = false;
  for (int i = 0; const Argument& argument : request_.arguments) {
    codegen::OperandForm& form = forms[i++].form;
    if (argument.written && argument.fit == Fit::kAny)
      differs |= std::exchange(form.reduced, false);
  }
  whole.operands = codegen::text_of(forms);
  return differs ? std::optional(whole.canonical()) : std::nullopt;
}

void Evaluation::add_to(Inspection& inspection) const {
  inspection.problems.emplace_back(problem());
  if (const auto whole = with_whole_outputs()) inspection.companions.emplace_back(*whole);
  inspection.longest = std::min(inspection.longest, space_.longest);
  for (const Placement& table : space_.placements) {
    const JaggedTensor& tensor = table.argument->tensor;
    for (int axis = 0; axis < table.subscripts; ++axis) {
      std::int64_t extent = tensor.extent(axis);
      if (tensor.is_jagged() && axis == tensor.ragged_axis()) {
        extent = std::max<std::int64_t>(1, extent / std::max<std::int64_t>(1, tensor.extent(0)));
        inspection.longest = std::min(inspection.longest, extent);
      }
      inspection.subscripts = std::min(inspection.subscripts, extent);
    }
    inspection.has_race |= table.form.written && table.form.is_table() &&
                           request_.expression.find("+=") == std::string_view::npos;
  }
}

std::size_t Evaluation::workspace_bytes() const {
  if (space_.scope < device::Scope::kSegment) return 0;
  return codegen::most_partial_states(space_.scope, layout_.sizes(1)) *
         codegen::state_bytes_for(request_.expression, space_.scope);
}

void Evaluation::check_memory(Operands& operands) {
  const auto& placements = space_.placements;
  for (const Placement& input : placements) {
    if (!input.argument->tensor || input.form.written) continue;
    // An input that is overwritten in place is checked as that output.
    const bool is_overwritten = std::ranges::any_of(placements, [&](const Placement& output) {
      return output.form.written && !output.form.reduced && moves_with(input, output);
    });
    is_in_place_ |= is_overwritten;
    if (!is_overwritten) operands.read(input.argument->tensor.values());
  }
  for (const Placement& placement : placements) placement.argument->tensor.read_structure(operands);
  for (const Placement& output : placements) {
    if (output.form.written) operands.write(output.argument->tensor.values());
  }
}

std::size_t Evaluation::prepare(Runtime& runtime, const kiln_call& call) {
  Operands operands;
  check_memory(operands);
  const StatusWord status(call);
  operands.write(status.tensor());
  executor_ = &executor_for(runtime, operands.device(), call.stream, [&] { return problem(); });
  plan_ = &executor_->plan_for<codegen::EvaluateProblem>(key(), [&] { return problem(); }, size());
  if (plan_->is_last_resort()) layout_.assume_nothing();
  const codegen::Launch& launch = plan_->plan().launches.front();
  phases_ = schedule_phases(layout_.traversal(), launch, layout_.sizes(launch.chunks.vector));
  Workspace::check(call, phases_.workspace_bytes, operands);
  return phases_.workspace_bytes;
}

device::Operand Evaluation::operand(int number, int vector) const {
  const Placement& placement = space_.placements[number];
  const JaggedTensor& tensor = placement.argument->tensor;
  device::Operand operand{};
  if (placement.form.addressing == Addressing::kNumber) {
    if (const double* real = std::get_if<double>(&placement.argument->number)) {
      operand.real = static_cast<float>(*real);
    } else {
      operand.integer = std::get<std::int64_t>(placement.argument->number);
    }
    return operand;
  }
  operand.data = tensor.values().data();
  operand.strides = layout_.strides_of(number, vector);
  if (tensor.is_jagged()) operand.segments = tensor.segments();
  for (int axis = 0; axis < placement.subscripts; ++axis) {
    const bool is_ragged = tensor.is_jagged() && axis == tensor.ragged_axis();
    operand.subscripts[axis] = {is_ragged ? -1 : tensor.extent(axis), tensor.stride(axis)};
  }
  return operand;
}

void Evaluation::launch(const kiln_call& call, void* workspace) const {
  const codegen::Launch& launch = plan_->plan().launches.front();
  const int vector = launch.chunks.vector;
  device::EvaluateArguments<device::kMaxOperands> arguments;  // The kernel takes what is filled in.
  arguments.walk = {.segments = space_.segments,
                    .columns = layout_.sizes(vector).columns,
                    .schedule = {},
                    .flat_index = layout_.numbering(ColumnLayout::kFlatIndex, vector),
                    .reduced_index = layout_.numbering(ColumnLayout::kReducedIndex, vector),
                    .longest = space_.longest,
                    .pads = space_.is_padded,
                    .keeps_holes = request_.keeps_holes || is_in_place_,
                    .strict_subscripts = request_.strict_subscripts,
                    .partials = workspace,
                    .fault = StatusWord(call).on(device())};
  for (int i = 0; i < space_.placements.size(); ++i) arguments.operands[i] = operand(i, vector);
  Launcher kernels(*plan_, call.stream);
  for (const auto& [schedule, blocks] : phases_.grids) {
    arguments.walk.schedule = schedule;
    kernels.enqueue(launch, blocks, &arguments);
  }
}

void evaluate(Runtime& runtime, const Requests& requests, const kiln_call& call) {
  FixedList<Evaluation, Requests::kCapacity> evaluations;
  for (const Request& request : requests) evaluations.add(request);
  std::size_t bytes = 0;
  for (Evaluation& evaluation : evaluations)
    bytes = std::max(bytes, evaluation.prepare(runtime, call));
  const Workspace workspace(evaluations[0].device(), call, bytes);
  for (const Evaluation& evaluation : evaluations) evaluation.launch(call, workspace.at<void>(0));
}

std::size_t workspace_bytes_for(const Requests& requests) {
  std::size_t bytes = 0;
  for (const Request& request : requests)
    bytes = std::max(bytes, Evaluation(request).workspace_bytes());
  return bytes;
}

Inspection inspect(const Requests& requests) {
  Inspection inspection;
  for (const Request& request : requests) Evaluation(request).add_to(inspection);
  return inspection;
}

}  // namespace kiln::runtime
