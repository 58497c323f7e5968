// Lookups in a BlockMask, the flags of a block-sparse GEMM.
#pragma once

#include "templates/common/numeric.cuh"
#include "templates/gemm/arguments.h"

namespace kiln::device {

// The flag of the mask block that holds an element. True means kept.
KILN_DEVICE bool& mask_flag(const BlockMask& mask, int row, int column) {
  return mask.kept[(row >> mask.down.shift) * mask.down.stride +
                   (column >> mask.across.shift) * mask.across.stride];
}

// The start of the mask block after the one that holds `position`.
KILN_DEVICE int next_mask_block(const BlockMask::Axis& axis, int position) {
  return ((position >> axis.shift) + 1) << axis.shift;
}

// Whether a rectangle overlaps any mask block that is kept.
KILN_DEVICE bool keeps_any(const BlockMask& mask, int top, int bottom, int left, int right) {
#pragma unroll 1
  for (int row = top; row < bottom; row = next_mask_block(mask.down, row)) {
#pragma unroll 1
    for (int column = left; column < right; column = next_mask_block(mask.across, column)) {
      if (mask_flag(mask, row, column)) return true;
    }
  }
  return false;
}

}  // namespace kiln::device
