// How a launch describes a jagged tensor. Both sides compile this file.
#pragma once

#include "templates/common/operands.h"

namespace kiln::device {

// The most that a table in an expression has.
inline constexpr int kMaxSubscripts = 4;

// Contiguous int32 or int64.
struct Indices {
  const void* data;
  bool wide;
};

// The structure of a jagged tensor. With no offsets, the segments share the rows equally.
struct Segments {
  Indices offsets;
  Indices lengths;
  i64 rows;
  i64 equal_length;
  int count;
};

}  // namespace kiln::device
