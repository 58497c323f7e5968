// Arguments of the scale kernel. Shared by host and device code.
#pragma once

#include "templates/common/operands.h"

namespace kiln::device {

struct ScaleArguments {
  const void* input;
  void* out;
  i64 elements;
  Scalar factor;
  u32 blocks;  // In the grid.
};

}  // namespace kiln::device
