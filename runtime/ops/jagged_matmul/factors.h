// The tensors of a product, laid over its axes: the batch, any other leading ones, M, K and N.
#pragma once

#include <cstdint>

#include "kiln/matmul.h"
#include "runtime/ops/jagged_evaluate/space.h"

namespace kiln::runtime {

// The input, the other operand or the result, or the gradient of one of them.
struct Factor {
  JaggedTensor tensor;
  int lacks;             // Which of M, K and N it has not.
  PerAxis extents = {};  // 1 along the axes that it has not.
  PerAxis strides = {};  // 0 where the extent is 1.

  bool is_jagged() const { return tensor.is_jagged(); }
};

// What the operands say of a product. Its constructor and methods refuse what does not agree.
class Factors {
 public:
  explicit Factors(const kiln_jagged_matmul_args& args);

  int axes = 0;
  int ragged = 0;
  PerAxis extents = {};  // Along the ragged axis, that of all the rows.
  Factor input;
  Factor other;

  int m() const { return axes - 3; }
  int k() const { return axes - 2; }
  int n() const { return axes - 1; }
  DType dtype() const { return input.tensor.values().dtype(); }
  const JaggedTensor& structure() const { return (input.is_jagged() ? input : other).tensor; }

  // Of the result: its axis that is ragged, or 0, and its logical extents.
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
