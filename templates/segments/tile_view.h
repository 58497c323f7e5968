// How a launch describes the operands of products over segments. Both sides compile this file.
#pragma once

#include "templates/common/matrix.h"

namespace kiln::device {

// Positions are ints, and the sum of two must be one. A tile may reach a little further.
inline constexpr int kMaxPackedRows = 1'000'000'000;
inline constexpr int kMaxTileRows = 256;

// A box must stop at its segment's end, since the rows after it may hold NaN. So the map of packed
// rows is one of overlapping windows: member e of its batch is the kWindowRows rows before row e.
// A box that starts n rows from the end of the right window gets n rows, and then zeros.
//
// The map cannot start a window before the tensor, as the engine touches its start for those zeros.
// So a last axis goes back instead: kWindowRows steps, each a row short of this stride, wrap round.
inline constexpr int kWindowRows = 1 << 30;
inline constexpr i64 kWrappingStride = i64{1} << 33;

struct GridOperand {
  TensorMap map;  // Only for warpgroups.
  MatrixGrid grid;
};

}  // namespace kiln::device
