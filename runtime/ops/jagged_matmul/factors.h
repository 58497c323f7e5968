// The tensors of a matmul, mapped onto one set of axes: the batch, any other leading axes, M, K and
// N.
#pragma once

#include <cstdint>

#include "kiln/matmul.h"
#include "runtime/ops/jagged_evaluate/space.h"

namespace kiln::runtime {

// The input, the other operand or the result, or the gradient of one of them.
struct Factor {
  JaggedTensor tensor;
  int lacks;             // The one axis among M, K and N that it does not have.
  PerAxis extents = {};  // 1 along the axes that it does not have.
  PerAxis strides = {};  // 0 where the extent is 1.

  bool is_jagged() const { return tensor.is_jagged(); }
};

// The shape of a matmul, inferred from its operands. The constructor and methods refuse tensors
// that do not match it.
class Factors {
 public:
  explicit Factors(const kiln_jagged_matmul_args& args);

  int axes = 0;
  int ragged = 0;
  PerAxis extents = {};  // Along the ragged axis, the total number of rows.
  Factor input;
  Factor other;

  int m() const { return axes - 3; }
  int k() const { return axes - 2; }
  int n() const { return axes - 1; }
  DType dtype() const { return input.tensor.values().dtype(); }
  const JaggedTensor& structure() const { return (input.is_jagged() ? input : other).tensor; }

  // The result's ragged axis, or 0 if it is dense, and its logical extents.
  int result_ragged_axis() const { return ragged == k() ? 0 : ragged == n() ? k() : ragged; }
  std::int64_t result_extent(int axis) const { return extents[axis == k() ? n() : axis]; }

  Factor like_result(const char* name, const kiln_jagged_tensor& given) const;
  Factor like(const Factor& operand, const char* name, const kiln_jagged_tensor& given) const;

 private:
  int axis_of(const Factor& factor, int own) const;
  void place(Factor& factor) const;
  void find_ragged_axis();
  void broadcast(const Factor& factor);

  bool transposes_input_;
  bool transposes_other_;
};

}  // namespace kiln::runtime
