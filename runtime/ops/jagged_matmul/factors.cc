#include "runtime/ops/jagged_matmul/factors.h"

#include <algorithm>
#include <string>
#include <vector>

#include "runtime/ops/jagged_evaluate/operators.h"
#include "runtime/segments/grids.h"
#include "runtime/support/reject.h"

namespace kiln::runtime {
namespace {

// The fallback, which evaluates the matmul as an expression, needs one more axis.
constexpr int kMaxRank = JaggedTensor::kMaxRank - 2;

// Refuses a tensor unless it has these logical extents, and is ragged along `ragged` if not 0.
template <class ExtentOf>
void require_shape(const JaggedTensor& tensor, int rank, int ragged, const JaggedTensor& structure,
                   ExtentOf extent_of) {
  if (ragged != 0) check_structure(tensor, structure);
  bool agrees = tensor.rank() == rank && (tensor.is_jagged() ? tensor.ragged_axis() : 0) == ragged;
  for (int axis = 0; axis < rank && agrees; ++axis) agrees = tensor.extent(axis) == extent_of(axis);
  if (agrees) return;
  std::vector<std::string> shape(rank);
  for (int axis = 0; axis < rank; ++axis)
    shape[axis] = axis == ragged && axis != 0 ? "j" : std::to_string(extent_of(axis));
  tensor.reject_shape(fmt::format("have shape [{}]", fmt::join(shape, ", ")));
}

}  // namespace

Factors::Factors(const kiln_jagged_matmul_args& args)
    : input{required_tensor("input", args.input, kFloats), 0},
      other{required_tensor("other", args.other, {dtype()}), 0},
      transposes_input_(args.transpose_input),
      transposes_other_(args.transpose_other) {
  if (!input.is_jagged() && !other.is_jagged()) reject("input or other must be jagged");
  const int rank = std::max(input.tensor.rank(), other.tensor.rank());
  for (const Factor* factor : {&input, &other}) {
    const JaggedTensor& tensor = factor->tensor;
    if (tensor.rank() < (tensor.is_jagged() ? 3 : 2) || tensor.rank() > kMaxRank)
      tensor.reject_shape("end in the two axes of a matrix, and have at most 10 in all");
    if (tensor.is_jagged() && tensor.rank() < rank)
      tensor.reject_shape(fmt::format("have {} dimensions, like the other operand", rank));
    check_extents(tensor);
  }
  axes = rank + 1;
  input.lacks = n();
  other.lacks = m();
  place(input);
  place(other);
  find_ragged_axis();
  if (input.extents[k()] != other.extents[k()])
    other.tensor.reject_shape(
        fmt::format("have extent {} along the axis that is contracted", input.extents[k()]));
  extents = (input.is_jagged() ? input : other).extents;
  broadcast(input.is_jagged() ? other : input);
}

// Leading axes are matched from the last, as for broadcasting.
int Factors::axis_of(const Factor& factor, int own) const {
  const int from_end = factor.tensor.rank() - 1 - own;
  if (from_end >= 2) return k() - from_end;
  const bool transposes =
      factor.lacks == n() ? transposes_input_ : factor.lacks == m() && transposes_other_;
  const bool is_second = (from_end == 0) != transposes;
  return is_second ? (factor.lacks == n() ? k() : n()) : (factor.lacks == m() ? k() : m());
}

void Factors::place(Factor& factor) const {
  factor.extents.fill(1);
  for (int own = 0; own < factor.tensor.rank(); ++own) {
    factor.extents[axis_of(factor, own)] = factor.tensor.extent(own);
    factor.strides[axis_of(factor, own)] = factor.tensor.stride(own);
  }
}

void Factors::find_ragged_axis() {
  const Factor& first = input.is_jagged() ? input : other;
  ragged = axis_of(first, first.tensor.ragged_axis());
  if (input.is_jagged() && other.is_jagged()) {
    if (axis_of(other, other.tensor.ragged_axis()) != ragged)
      other.tensor.reject_shape(
          "be dense, or be ragged along the axis that meets the input's ragged one");
    check_structure(other.tensor, input.tensor);
    return;
  }
  const Factor& dense = input.is_jagged() ? other : input;
  if (ragged == k()) dense.tensor.reject_shape("be jagged, as the ragged axis is contracted");
  if (dense.extents[ragged] != 1)
    dense.tensor.reject_shape("have extent 1 where it meets the ragged axis");
}

void Factors::broadcast(const Factor& factor) {
  for (int axis = 0; axis < axes; ++axis) {
    const std::int64_t extent = factor.extents[axis];
    if (extent == 1 || extent == extents[axis]) continue;
    if (extents[axis] != 1 || axis == 0)
      factor.tensor.reject_shape(
          fmt::format("have extent 1 or {} where it meets axis {}", extents[axis], axis));
    extents[axis] = extent;
  }
}

Factor Factors::like_result(const char* name, const kiln_jagged_tensor& given) const {
  Factor factor = {required_tensor(name, given, {dtype()}), k()};
  require_shape(factor.tensor, axes - 1, result_ragged_axis(), structure(),
                [&](int axis) { return result_extent(axis); });
  place(factor);
  return factor;
}

Factor Factors::like(const Factor& operand, const char* name,
                     const kiln_jagged_tensor& given) const {
  const JaggedTensor& model = operand.tensor;
  Factor factor = {required_tensor(name, given, {dtype()}), operand.lacks};
  require_shape(factor.tensor, model.rank(), model.is_jagged() ? model.ragged_axis() : 0, model,
                [&](int axis) { return model.extent(axis); });
  place(factor);
  return factor;
}

}  // namespace kiln::runtime
