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

// Tiles in shared memory are made of lines of this many bytes, which is once round its banks.
inline constexpr int kLineBytes = 128;

// What the copy engine knows of a matrix of 16-bit elements: where it is, and how many lines make
// one box. Its target makes it; the matrix must start and stride by multiples of 16 bytes.
struct alignas(128) TensorMap {
  u64 opaque[16];
};

}  // namespace kiln::device
