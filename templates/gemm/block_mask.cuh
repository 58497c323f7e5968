// Reading a BlockMask.
#pragma once

#include "templates/common/numeric.cuh"
#include "templates/gemm/arguments.h"

namespace kiln::device {

// The flag of the patch that holds an element.
KILN_DEVICE bool& patch_at(const BlockMask& mask, int row, int column) {
  return mask.kept[(row >> mask.down.shift) * mask.down.stride +
                   (column >> mask.across.shift) * mask.across.stride];
}

// Where the patch after the one that holds `position` starts.
KILN_DEVICE int next_patch(const BlockMask::Axis& axis, int position) {
  return ((position >> axis.shift) + 1) << axis.shift;
}

// Whether a rectangle meets a patch that is kept.
KILN_DEVICE bool keeps_any(const BlockMask& mask, int top, int bottom, int left, int right) {
#pragma unroll 1
  for (int row = top; row < bottom; row = next_patch(mask.down, row)) {
#pragma unroll 1
    for (int column = left; column < right; column = next_patch(mask.across, column)) {
      if (patch_at(mask, row, column)) return true;
    }
  }
  return false;
}

}  // namespace kiln::device
