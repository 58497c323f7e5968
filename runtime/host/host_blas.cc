#include "runtime/host/host_blas.h"

#include <bit>
#include <cstring>
#include <numeric>
#include <vector>

#include "runtime/support/error.h"
#include "templates/host/float16.h"
#include "templates/host/port.h"

namespace kiln::runtime {
namespace {

using codegen::DType;
using device::Matrix;
using device::u16;
using device::u32;

float load(const Matrix& matrix, DType dtype, int row, int column) {
  const device::i64 index = row * matrix.stride + column;
  if (dtype == DType::kFloat32) return static_cast<const float*>(matrix.data)[index];
  const u32 bits = static_cast<const u16*>(matrix.data)[index];
  return std::bit_cast<float>(dtype == DType::kFloat16 ? device::host::widen_half(bits)
                                                       : bits << 16);
}

void store(const Matrix& matrix, DType dtype, int row, int column, float value) {
  const device::i64 index = row * matrix.stride + column;
  if (dtype == DType::kFloat32) {
    static_cast<float*>(matrix.data)[index] = value;
    return;
  }
  const auto bits = std::bit_cast<u32>(value);
  static_cast<u16*>(matrix.data)[index] = dtype == DType::kFloat16
                                              ? device::host::round_to_half(bits)
                                              : device::host::round_to_bfloat16(bits);
}

// In fp32, with K last.
std::vector<float> widened(const Matrix& matrix, DType dtype, bool transposed) {
  const std::size_t rows = matrix.rows;
  const std::size_t columns = matrix.columns;
  std::vector<float> values(rows * columns);
  for (int i = 0; i < matrix.rows; ++i) {
    for (int j = 0; j < matrix.columns; ++j)
      values[transposed ? j * rows + i : i * columns + j] = load(matrix, dtype, i, j);
  }
  return values;
}

// It refuses what cuBLAS would, or would get wrong.
void check(const BlasGemm& gemm) {
  bool suits = gemm.workspace.size() >= BlasGemm::kFewestBytes &&
               (!gemm.adds_to_out || gemm.out_dtype == DType::kFloat32) &&
               (gemm.a_transposed ? gemm.a.columns : gemm.a.rows) == gemm.out.rows &&
               (gemm.b_transposed ? gemm.b.columns : gemm.b.rows) == gemm.out.columns &&
               (gemm.b_transposed ? gemm.b.rows : gemm.b.columns) == gemm.depth();
  for (const Matrix& matrix : {gemm.a, gemm.b, gemm.out})
    suits &= matrix.rows > 0 && matrix.columns > 0 && matrix.stride >= matrix.columns;
  if (!suits) throw Error(KILN_DEVICE_ERROR, "cuBLAS would refuse this GEMM");
}

}  // namespace

void HostBlas::multiply(const BlasGemm& gemm, Stream /*stream*/) const {
  check(gemm);
  // This exposes a workspace that overlaps anything in use.
  std::memset(gemm.workspace.data(), device::host::kPoison, gemm.workspace.size());
  const std::vector<float> a = widened(gemm.a, gemm.dtype, gemm.a_transposed);
  const std::vector<float> b = widened(gemm.b, gemm.dtype, gemm.b_transposed);
  const Matrix bias{const_cast<void*>(gemm.bias), 0, 1, gemm.out.columns};
  const std::size_t depth = gemm.depth();
  for (int row = 0; row < gemm.out.rows; ++row) {
    const float* const left = &a[row * depth];
    for (int column = 0; column < gemm.out.columns; ++column) {
      double start = gemm.adds_to_out ? load(gemm.out, gemm.out_dtype, row, column) : 0;
      if (gemm.bias != nullptr) start += load(bias, gemm.out_dtype, 0, column);
      const double sum = std::inner_product(left, left + depth, &b[column * depth], start);
      store(gemm.out, gemm.out_dtype, row, column, static_cast<float>(sum));
    }
  }
}

}  // namespace kiln::runtime
