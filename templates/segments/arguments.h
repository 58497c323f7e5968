// How kernel arguments describe a jagged tensor. Host and device both compile this file.
#pragma once

#include "templates/common/operands.h"

namespace kiln::device {

// The most subscripts that an expression may index a tensor with.
inline constexpr int kMaxSubscripts = 4;

// Contiguous int32 or int64.
struct Indices {
  const void* data;
  bool wide;
};

// The structure of a jagged tensor: segment i starts at row offsets[i] of the packed values. With
// no offsets, every segment has equal_length rows.
struct Segments {
  Indices offsets;
  Indices lengths;
  i64 rows;
  i64 equal_length;
  int count;
};

}  // namespace kiln::device
