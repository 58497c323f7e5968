#include "runtime/segments/jagged_tensor.h"

#include <limits>
#include <vector>

#include "runtime/support/reject.h"

namespace kiln::runtime {
namespace {

device::Indices indices_of(const Tensor& tensor) {
  return {tensor.data(), tensor.dtype() == DType::kInt64};
}

}  // namespace

JaggedTensor::JaggedTensor(const char* name, const kiln_jagged_tensor& given, DTypes allowed)
    : values_(name, given.values, allowed),
      offsets_("offsets", given.offsets, kIndices),
      lengths_("lengths", given.lengths, kIndices) {
  if (offsets_ && !values_) reject("{} has offsets, but no values", name);
  if (lengths_ && !offsets_) reject("{} has lengths, but no offsets", name);
  if (values_ && values_.rank() >= kMaxRank)
    values_.reject_shape(fmt::format("have fewer than {} dimensions", kMaxRank));
  if (offsets_) on_behalf_of(name, [&] { check_structure(given.ragged_dim); });
}

void JaggedTensor::check_structure(std::int64_t ragged_dim) {
  if (offsets_.rank() != 1 || offsets_.elements() < 1 ||
      offsets_.elements() >= std::numeric_limits<int>::max()) {
    offsets_.reject_shape("have one dimension, of 1 to 2^31 - 2 elements");
  }
  offsets_.require_contiguous();
  if (lengths_) {
    lengths_.require_shape({}, extent(0));
    lengths_.require_contiguous();
  }
  if (values_.rank() == 0) reject("its values have no dimensions, but one must be ragged");
  if (ragged_dim < 0 || ragged_dim > values_.rank())
    reject("ragged_dim is {}, but must be from 1 to {}", ragged_dim, values_.rank());
  ragged_axis_ = ragged_dim == 0 ? 1 : static_cast<int>(ragged_dim);
}

std::int64_t JaggedTensor::extent(int axis) const {
  if (!is_jagged()) return values_.shape()[axis];
  return axis == 0 ? offsets_.elements() - 1 : values_.shape()[axis - 1];
}

std::int64_t JaggedTensor::stride(int axis) const {
  const int dim = is_jagged() ? axis - 1 : axis;
  return dim < 0 || values_.shape()[dim] <= 1 ? 0 : values_.stride(dim);
}

device::Segments JaggedTensor::segments() const {
  return {.offsets = indices_of(offsets_),
          .lengths = indices_of(lengths_),
          .rows = extent(ragged_axis_),
          .equal_length = 0,
          .count = static_cast<int>(extent(0))};
}

bool JaggedTensor::shares_structure_with(const JaggedTensor& other) const {
  const auto is_same = [](const Tensor& a, const Tensor& b) {
    return a.data() == b.data() && a.dtype() == b.dtype() && a.elements() == b.elements();
  };
  return is_same(offsets_, other.offsets_) && is_same(lengths_, other.lengths_) &&
         extent(ragged_axis_) == other.extent(other.ragged_axis_);
}

void JaggedTensor::reject_shape(const std::string& rule) const {
  std::vector<std::string> extents(rank());
  for (int axis = 0; axis < rank(); ++axis)
    extents[axis] = is_jagged() && axis == ragged_axis_ ? "j" : std::to_string(extent(axis));
  reject("{} has shape [{}], but must {}", values_.name(), fmt::join(extents, ", "), rule);
}

}  // namespace kiln::runtime
