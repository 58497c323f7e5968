#include "runtime/ops/scalar.h"

#include <algorithm>

#include "runtime/ops/reject.h"

namespace kiln::runtime {

float checked(const char* name, const float* value, const FloatRange& range) {
  if (value == nullptr) return 0;
  if (*value >= range.lowest && *value <= range.highest) return *value;
  reject("{} is {}, but must be {}", name, *value, range.rule);
}

ScalarArgument::ScalarArgument(const char* name, const kiln_scalar& scalar,
                               std::optional<FloatRange> range, float absent)
    : tensor_(name, scalar.tensor, {DType::kFloat32}),
      value_(absent),
      passed_(scalar.value != nullptr || tensor_) {
  if (scalar.value == nullptr) return;
  if (tensor_)
    reject("{} is given both as a number and as a tensor, but must be one of them", name);
  value_ = range ? checked(name, scalar.value, *range) : *scalar.value;
}

device::Scalar ScalarArgument::for_all_rows() const {
  if (tensor_) tensor_.require_one_element();
  return {tensor_.data<const float>(), value_};
}

void ScalarArgument::for_each_row(Shape leading, RowLayout& layout,
                                  device::RowScalar& result) const {
  result.value = value_;
  result.view.data = tensor_.data();
  if (!tensor_ || tensor_.elements() == 1) return;
  if (leading.empty()) tensor_.require_one_element();
  if (!std::ranges::equal(tensor_.shape(), leading)) {
    tensor_.reject_shape("have one element, or shape " + text_of(leading));
  }
  layout.add(tensor_, result.view);
}

}  // namespace kiln::runtime
