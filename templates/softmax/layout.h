// The choices that a planner makes for a row kernel. Both sides compile this file.
#pragma once

namespace kiln::device {

// Where the rows of a kernel's input and output start, relative to 16-byte boundaries.
enum class Alignment {
  kAligned,  // On one.
  kShifted,  // Anywhere, but at the same place in the input and the output.
  kAny,
};

// Where a row waits between two passes over it.
enum class Residence {
  kMemory,  // Nowhere: each pass reads it again.
  kRegisters,
  kShared,
};

// A warp's lanes hold the best classes, one each.
inline constexpr int kMaxTopK = 32;

}  // namespace kiln::device
