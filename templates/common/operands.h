// How a launch describes its tensors to a kernel. Shared by host and device code.
#pragma once

#include "templates/common/types.h"

namespace kiln::device {

// Leading dimensions that remain after merging those whose strides allow it.
inline constexpr int kMaxRowDims = 4;

// The leading dimensions, innermost first. Unused ones have extent 1.
struct RowShape {
  u32 rows;
  u32 extents[kMaxRowDims];
};

// Where each row of a tensor starts. Strides count elements and match a RowShape.
struct RowView {
  void* data;
  i64 strides[kMaxRowDims];
};

// A float that is given by value, or read from the device when `data` is not null.
struct Scalar {
  const float* data;
  float value;
};

// The same, where the device may hold one for each row.
struct RowScalar {
  RowView view;
  float value;
};

enum class FaultKind : u64 {
  kNone,
  kTarget,
  kClass,
  kTemperature,
  kOffset,
  kLength,
  kSubscript,
  kShards,
  kPage,
  kProbability,
  kNoClass,
  kPending = 255,  // A thread has claimed the word, and is writing the row and the value.
};

// The status word: the first fault reported since it was last cleared.
struct Fault {
  FaultKind kind;
  i64 row;
  i64 value;  // The index, or the bits of a float.
};

}  // namespace kiln::device
