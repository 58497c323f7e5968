#pragma once

#include <cstdint>
#include <string>

#include "kiln/jagged.h"
#include "runtime/core/operands.h"
#include "runtime/core/tensor.h"
#include "templates/segments/arguments.h"

namespace kiln::runtime {

inline constexpr DTypes kAnyType = {DType::kFloat16, DType::kBFloat16, DType::kFloat32,
                                    DType::kInt32,   DType::kInt64,    DType::kBool};

// A jagged or dense argument whose description is well formed, or an absent one. What its offsets
// hold is for a kernel to check.
class JaggedTensor {
 public:
  static constexpr int kMaxRank = 12;

  JaggedTensor(const char* name, const kiln_jagged_tensor& given, DTypes allowed = kAnyType);

  explicit operator bool() const { return static_cast<bool>(values_); }
  const Tensor& values() const { return values_; }
  bool is_jagged() const { return static_cast<bool>(offsets_); }

  // Axes are those of the logical shape. The ragged one has the extent of all the rows, and the
  // batch has no stride.
  int rank() const { return values_.rank() + (is_jagged() ? 1 : 0); }
  std::int64_t extent(int axis) const;
  std::int64_t stride(int axis) const;

  // These need a tensor that is jagged.
  int ragged_axis() const { return ragged_axis_; }
  device::Segments segments() const;
  bool shares_structure_with(const JaggedTensor& other) const;

  void read_structure(Operands& operands) const { operands.read(offsets_, lengths_); }

  // Its shape as the message has it, such as [3, j, 8].
  [[noreturn]] void reject_shape(const std::string& rule) const;

 private:
  void check_structure(std::int64_t ragged_dim);

  Tensor values_;
  Tensor offsets_;
  Tensor lengths_;
  int ragged_axis_ = 0;
};

inline kiln_jagged_tensor dense(const DLTensor* values) { return {values, nullptr, nullptr, 0}; }

}  // namespace kiln::runtime
