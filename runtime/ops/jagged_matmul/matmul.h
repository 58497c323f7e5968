#pragma once

#include <cstddef>

#include "runtime/core/runtime.h"
#include "runtime/ops/jagged_matmul/grouped_gemm.h"
#include "runtime/segments/recorded_call.h"

namespace kiln::runtime {

// A call of kiln/matmul.h. The result and each operand's gradient are alike the product of the
// other two factors. What the tiled kernels cannot take is an expression.
class Matmul {
 public:
  // Checks the shapes, and needs no tensor's data. The arguments' tensors must outlive it.
  Matmul(const kiln_jagged_matmul_args& args, bool backward, bool may_tile = true);
  Matmul(const Matmul&) = delete;
  Matmul& operator=(const Matmul&) = delete;
  ~Matmul() = default;

  static Inspection inspect(const kiln_jagged_matmul_args& args, bool backward);

  // Enough for any fewer rows or segments too.
  std::size_t workspace_bytes() const;

  void run(Runtime& runtime, const kiln_call& call);

 private:
  // A factor with all the product's axes.
  struct View {
    DLTensor values;
    PerAxis extents;
    PerAxis strides;
  };

  void multiply(const Factor& x, const Factor& y, const Factor& result);
  JaggedTensor view_of(const char* name, const Factor& factor);

  Factors factors_;
  kiln_jagged_tensor structure_;
  JaggedTensor bias_;  // Or, for a backward call, its gradient.
  bool backward_;
  bool may_tile_;
  bool allows_tf32_;
  FixedList<Factor, 3> others_;  // The result, or its gradient and then the operands'.
  FixedList<GroupedGemm, 2> gemms_;
  FixedList<View, 6> views_;
  Requests requests_;
};

// What manifests record such a call as.
const RecordedOperator& recorded_matmul();

}  // namespace kiln::runtime
