// One step of a product's operands in shared memory, in the same layout for both main loops.
#pragma once

#include "templates/common/matrix.h"
#include "templates/primitives.cuh"

namespace kiln::device {

// kRows rows of an operand, one line deep, in swizzled boxes. It is one box with a line for each
// row, or, if the operand is transposed, square boxes with a line for each depth.
template <class T, int kRowCount, bool kIsTransposed>
struct StagedOperand {
  static constexpr bool kTransposed = kIsTransposed;
  static constexpr int kLine = kLineBytes / sizeof(T);
  static constexpr int kBoxes = kTransposed ? kRowCount / kLine : 1;
  static constexpr int kBoxLines = kTransposed ? kLine : kRowCount;
  static constexpr int kBoxBytes = kBoxLines * kLineBytes;
  static constexpr int kDepthBytes = kTransposed ? kLineBytes : sizeof(T);  // Before swizzling.

  struct Corner {
    int row;
    int column;
  };

  // Where a box starts in the matrix as that is stored.
  KILN_DEVICE static Corner corner(int box, int first_row, int step) {
    return kTransposed ? Corner{step * kLine, first_row + box * kLine}
                       : Corner{first_row, step * kLine};
  }

  KILN_DEVICE T* in_box(int box, int line, int position) {
    constexpr int kUnit = kWidestAccess / sizeof(T);
    return &lines[box * kBoxLines + line][position ^ (line & 7) * kUnit];
  }

  KILN_DEVICE T* at(u32 row, u32 depth) {
    return kTransposed ? in_box(row / kLine, depth, row % kLine) : in_box(0, row, depth);
  }

  alignas(8 * kLineBytes) T lines[kRowCount][kLine];
};

template <class Spec>
struct Stage {
  StagedOperand<typename Spec::Element, Spec::kTileRows, Spec::kATransposed> a;
  StagedOperand<typename Spec::Element, Spec::kTileColumns, Spec::kBTransposed> b;
};

}  // namespace kiln::device
