// Checks of the arguments that are numbers.
#pragma once

#include <cmath>
#include <cstring>
#include <limits>

#include "kiln/runtime.h"
#include "runtime/core/row_layout.h"
#include "runtime/core/tensor.h"

namespace kiln::runtime {

// The values that a float may have, which never include NaN.
struct FloatRange {
  float lowest;
  float highest;
  const char* rule;
};

inline constexpr float kLargestFloat = std::numeric_limits<float>::max();
inline constexpr FloatRange kFraction = {0, 1, "from 0 to 1"};
inline constexpr FloatRange kNotNegative = {0, kLargestFloat, "finite and at least 0"};
inline constexpr FloatRange kPositive = {std::numeric_limits<float>::min(), kLargestFloat,
                                         "finite and at least 2^-126"};

// A C caller can store any int in an enum, which C++ may not read as that enum.
template <class Enum>
int value_of(const Enum& field) {
  static_assert(sizeof(Enum) == sizeof(int));
  int value = 0;
  std::memcpy(&value, &field, sizeof value);
  return value;
}

[[noreturn]] void reject_float(const char* name, float value, const FloatRange& range);

// *value if it is within `range`, or 0 for a null pointer.
inline float checked(const char* name, const float* value, const FloatRange& range) {
  if (value == nullptr) return 0;
  if (*value < range.lowest || *value > range.highest || std::isnan(*value))
    reject_float(name, *value, range);
  return *value;
}

// An argument that is absent, a float on the host or an fp32 tensor.
class ScalarArgument {
 public:
  // `range`, unless it is null, applies to a float on the host. `absent` stands in for neither.
  ScalarArgument(const char* name, const kiln_scalar& scalar, const FloatRange* range, float absent)
      : tensor_(name, scalar.tensor, {DType::kFloat32}),
        value_(absent),
        passed_(scalar.value != nullptr || tensor_) {
    if (scalar.value != nullptr) take_value(scalar.value, range);
  }

  bool passed() const { return passed_; }
  const Tensor& tensor() const { return tensor_; }
  float value() const { return value_; }

  device::Scalar for_all_rows() const;

  // The tensor may also have the shape `leading`, and then joins the layout.
  void for_each_row(Shape leading, RowLayout& layout, device::RowScalar& result) const;

 private:
  void take_value(const float* value, const FloatRange* range);

  Tensor tensor_;
  float value_;
  bool passed_;
};

}  // namespace kiln::runtime
