#include "runtime/core/scalar.h"

#include <algorithm>

#include "runtime/support/reject.h"

namespace kiln::runtime {

void reject_float(const char* name, float value, const FloatRange& range) {
  reject("{} is {}, but must be {}", name, value, range.rule);
}

void ScalarArgument::take_value(const float* value, const FloatRange* range) {
  if (tensor_)
    reject("{} is given both as a number and as a tensor, but must be one of them", tensor_.name());
  value_ = range != nullptr ? checked(tensor_.name(), value, *range) : *value;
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
