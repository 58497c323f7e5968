#include "runtime/ops/jagged_evaluate/gradient_routes.h"

#include <fmt/format.h>

#include <algorithm>
#include <span>
#include <string>

#include "runtime/ops/jagged_evaluate/evaluation.h"
#include "runtime/ops/jagged_evaluate/operators.h"
#include "runtime/segments/named_tensors.h"

namespace kiln::runtime {
namespace {

using Extents = NamedTensors::Extents;

class Routes {
 public:
  Routes(const kiln_jagged_evaluate_args& args, const GradientText& gradient,
         const JaggedTensor& operand)
      : args_(args),
        gradient_(gradient),
        upstream_(upstream_in(args)->tensor),
        dtype_(operand.values().dtype()) {
    const JaggedTensor whole("the upstream gradient", upstream_);
    const int ragged = whole.ragged_axis();
    const int absent = whole.rank() - operand.rank();
    if (absent < 0 || absent > ragged) return;
    Extents shape(absent, 1);
    Extents dims;
    for (int axis = 0; axis < operand.rank(); ++axis) shape.push_back(operand.extent(axis));
    for (int axis = 1; axis < whole.rank(); ++axis) {
      if (axis != ragged && shape[axis] != whole.extent(axis)) dims.push_back(axis);
    }
    const auto with = [&](std::int64_t segments, std::int64_t length) {
      Extents changed = shape;
      changed[0] = segments;
      changed[ragged] = length;
      return changed;
    };

    const Extents padded = with(whole.extent(0), 2);
    const Extents rows = with(0, whole.extent(ragged));
    if (absent == 0 || std::count(shape.begin() + 1, shape.begin() + ragged, 1) < ragged - 1) {
      kiln_jagged_tensor jagged = upstream_;
      jagged.values = tensor(dtype_, {rows.begin() + 1, rows.end()});
      add(GradientText::kSummed, jagged, dims);
      add(requests_for(kiln_jagged_copy_args{0, jagged, {}, false, dense(tensor(dtype_, padded))}));
    }
    add(GradientText::kByPosition,
        dense(tensor(DType::kFloat32, {padded.begin() + ragged, padded.end()})), {});
    dims.push_back(ragged);
    if (absent == 0)
      add(GradientText::kSummed, dense(tensor(dtype_, with(whole.extent(0), 1))), dims);
    dims.push_back(0);
    add(GradientText::kSummed, dense(tensor(dtype_, with(1, 1))), dims);
  }

  std::vector<codegen::AnyProblem> problems;

 private:
  const DLTensor* tensor(DType dtype, const Extents& shape) {
    return tensors_.output(std::to_string(count_++), dtype, shape);
  }

  void add(const Requests& requests) {
    for (const Request& request : requests) problems.emplace_back(Evaluation(request).problem());
  }

  void add(std::string_view kind, const kiln_jagged_tensor& out, const Extents& dims) try {
    const std::string text = fmt::format("{}{}) {}", kind, gradient_.operand, gradient_.expression);
    const kiln_operand output = {"out", out, {}};
    kiln_jagged_evaluate_args route = args_;
    route.expression = text.c_str();
    route.dims = {dims.data(), dims.size()};
    route.outputs = {&output, 1};
    add(requests_for(route, Expansion(route)));
  } catch (const std::invalid_argument&) {
    return;  // The call would be refused too, and so needs no kernel.
  }

  const kiln_jagged_evaluate_args& args_;
  const GradientText& gradient_;
  const kiln_jagged_tensor& upstream_;
  DType dtype_;
  Descriptions tensors_{{}};
  int count_ = 0;
};

}  // namespace

std::vector<codegen::AnyProblem> gradient_routes(const kiln_jagged_evaluate_args& args) {
  const auto gradient = GradientText::parse(args.expression);
  if (!gradient || upstream_in(args) == nullptr || upstream_in(args)->tensor.offsets == nullptr)
    return {};
  for (const kiln_operand& input : std::span(args.inputs.items, args.inputs.count)) {
    if (input.name == gradient->operand && input.tensor.values != nullptr &&
        input.tensor.offsets == nullptr)
      return Routes(args, *gradient, JaggedTensor(input.name, input.tensor)).problems;
  }
  return {};
}

}  // namespace kiln::runtime
