// A vendor's GEMM, for the types and the GPUs that Kiln has no tuned main loop for.
#pragma once

#include <cstddef>
#include <span>

#include "codegen/dtype.h"
#include "templates/common/matrix.h"

namespace kiln::runtime {

// A CUstream. The host ignores it, and finishes its work before it returns.
using Stream = void*;

// out[M, N] = A[M, K] * B[N, K]^T, summed in fp32 and rounded once. A transposed operand is stored
// with K first. No size is 0, and no stride is shorter than a row.
struct BlasGemm {
  // The least workspace.
  static constexpr std::size_t kFewestBytes = std::size_t{32} * 1024;

  codegen::DType dtype;
  device::Matrix a = {};
  device::Matrix b = {};
  device::Matrix out = {};
  codegen::DType out_dtype = codegen::DType::kFloat32;  // fp32, or that of the operands.
  bool a_transposed = false;
  bool b_transposed = false;
  bool adds_to_out = false;    // Only in fp32: cuBLAS may round the product first.
  const void* bias = nullptr;  // [N], of out's type, and aligned to 16 bytes.
  bool allows_tf32 = false;
  std::span<std::byte> workspace = {};

  int depth() const { return a_transposed ? a.rows : a.columns; }
};

// Any number of threads may use one at once.
class Blas {
 public:
  virtual ~Blas() = default;
  virtual void multiply(const BlasGemm& gemm, Stream stream) const = 0;
};

}  // namespace kiln::runtime
