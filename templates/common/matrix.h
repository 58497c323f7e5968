// How a launch describes a matrix to a kernel. Shared by host and device code.
#pragma once

#include "templates/common/types.h"

namespace kiln::device {

// Row-major. The stride counts elements.
struct Matrix {
  void* data;
  i64 stride;
  int rows;
  int columns;
};

// Matrices of one shape: one for each head of each member of a batch.
struct MatrixGrid {
  struct Axis {
    int extent;
    i64 stride;  // In elements.
  };

  void* data;
  Axis columns;
  Axis rows;
  Axis batch;
  Axis heads;
};

// An element of a MatrixGrid.
struct GridIndex {
  int column;
  int row;
  int batch;
  int head;
};

// Tiles in shared memory are made of lines of this many bytes: the width of the swizzle, and of all
// 32 banks.
inline constexpr int kLineBytes = 128;

// Dimensions of a tensor map. The columns come first, and then the rows.
inline constexpr int kMaxMapAxes = 5;

// A TMA descriptor (CUtensorMap on a GPU) for a tensor of 16-bit elements: where it is, and how
// many lines make one box. The target encodes it. Columns must be contiguous, and the start and all
// other strides must be multiples of 16 bytes. Addresses wrap at 64 bits.
struct alignas(128) TensorMap {
  u64 opaque[16];
};

}  // namespace kiln::device
