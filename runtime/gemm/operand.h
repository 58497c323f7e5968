// Callers' tensors as a GEMM's operands, read where they are.
#pragma once

#include <cstdint>

#include "codegen/arithmetic.h"
#include "codegen/dtype.h"
#include "templates/gemm/arguments.h"

namespace kiln::runtime {

// A lone row may come with any stride, but TMA checks that too, so it is given an aligned one.
inline device::Matrix operand_of(void* data, std::int64_t stride, std::int64_t rows,
                                 std::int64_t columns) {
  return {data, rows > 1 ? stride : codegen::round_up(columns, 8), static_cast<int>(rows),
          static_cast<int>(columns)};
}

// Whether its rows start at rising multiples of 16 bytes.
inline bool gemm_can_read(const device::Matrix& matrix, codegen::DType dtype) {
  const std::uintptr_t offsets =
      reinterpret_cast<std::uintptr_t>(matrix.data) | matrix.stride * size_of(dtype);
  return matrix.stride > 0 && offsets % device::kWidestAccess == 0;
}

}  // namespace kiln::runtime
