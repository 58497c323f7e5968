// How kernel arguments describe the operands of attention and the grouped GEMMs. Host and device
// both compile this file.
#pragma once

#include "templates/common/matrix.h"

namespace kiln::device {

// Positions are ints, and the sum of two must fit in one. A tile may reach a little past the last
// row.
inline constexpr int kMaxPackedRows = 1'000'000'000;
inline constexpr int kMaxTileRows = 256;

// A TMA box must stop at its segment's end, since the rows after it may hold NaN, but TMA fills
// zeros only past the end of an axis. So the tensor map presents packed rows as overlapping
// windows: batch index e is the kWindowRows rows before row e. With e at the segment's end, a box
// that starts n rows from the window's end gets n rows, and then zeros.
//
// Windows start before the tensor, but the map's base address cannot, as TMA touches it when
// filling zeros. So a fifth axis subtracts the rows instead. Its stride is kWrappingStride less one
// row, and its index is always kWindowRows: the product wraps at 2^64 bytes to minus kWindowRows
// rows.
inline constexpr int kWindowRows = 1 << 30;
inline constexpr i64 kWrappingStride = i64{1} << 33;

struct GridOperand {
  TensorMap map;  // Only for kernels that use TMA.
  MatrixGrid grid;
};

}  // namespace kiln::device
