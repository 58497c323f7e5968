// How a launch describes a matrix to a kernel. Both sides compile this file.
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

// Tiles in shared memory are made of lines of this many bytes, which is once round its banks.
inline constexpr int kLineBytes = 128;

// The columns come first, and then the rows.
inline constexpr int kMaxMapAxes = 5;

// What the copy engine knows of a tensor of 16-bit elements: where it is, and how many lines make
// one box. Its target makes it. Columns must be adjacent, and everything else must start and stride
// by multiples of 16 bytes. Addresses wrap at 64 bits.
struct alignas(128) TensorMap {
  u64 opaque[16];
};

}  // namespace kiln::device
