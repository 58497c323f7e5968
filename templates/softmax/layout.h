// Compile-time layout choices of a row kernel. Shared by host and device code.
#pragma once

namespace kiln::device {

// Where the rows of a kernel's input and output start, relative to 16-byte boundaries.
enum class Alignment {
  kAligned,  // On a boundary.
  kShifted,  // Anywhere, but at the same place in the input and the output.
  kAny,
};

// Where a row is kept between two passes over it.
enum class Residence {
  kMemory,  // Each pass reads it from global memory.
  kRegisters,
  kShared,
};

inline constexpr int kMaxTopK = 256;

}  // namespace kiln::device
