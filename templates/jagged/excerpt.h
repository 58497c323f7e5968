// How a launch describes the operands of products over segments. Both sides compile this file.
#pragma once

#include "templates/common/matrix.h"

namespace kiln::device {

// Positions are ints, and the sum of two must be one.
inline constexpr int kMostPackedRows = 1'000'000'000;

// A box must stop at its segment's end, since the rows after it may hold NaN. So the map of packed
// rows is one of overlapping windows: member e of its batch is the kWindowRows rows before row e.
// A box that starts n rows from the end of the right window gets n rows, and then zeros.
inline constexpr int kWindowRows = 256;

struct GridOperand {
  TensorMap map;  // Only for warpgroups.
  MatrixGrid grid;
};

}  // namespace kiln::device
