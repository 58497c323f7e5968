// What a matrix product is launched with. Both sides compile this file.
//
// The product is A * transposed B: both are stored with a row for each row or column of the result
// and the depth along it, unless their kernel says that they are transposed.
#pragma once

#include "templates/common/matrix.h"

namespace kiln::device {

// A size that the device may decide: the part of *count that lies in [first, first + most). It is
// `most` if `count` is null.
struct Extent {
  const int* count;
  int first;
  int most;
};

// A product reads on to a multiple of this past a depth that the device decides, so both operands
// must hold zeros that far. Past the end of a matrix it supplies them itself.
inline constexpr int kDepthGranule = 64;

// It must start and stride by multiples of 16 bytes.
struct GemmOperand {
  TensorMap map;  // Only for warpgroups.
  Matrix matrix;
};

// With too few tiles to keep the GPU busy, each is split along the depth into separate sums.
struct SplitK {
  int room_rows;  // For the sums of all splits together. 0 means no splitting.
  int depth;      // What the choice assumes, so that launches that add to one another agree.
  int* chosen;
};

// What a kernel's BlockMask covers.
enum class Masked { kNothing, kResult, kA };

// Says which patches of a matrix count. The others are never read, or need not be written.
struct BlockMask {
  struct Axis {
    int shift;  // A patch is 2 to this power long.
    i64 stride;
  };

  bool* kept;  // Null keeps them all.
  Axis down;
  Axis across;
};

// See pace.cuh.
struct PaceCounters {
  static constexpr int kCount = 4;
  u32 arrivals[kCount];
};

struct GemmArguments {
  GemmOperand a;
  GemmOperand b;
  Extent rows;
  int columns;
  Extent depth;
  SplitK split_k = {};
  BlockMask mask = {};           // For A, a patch is as tall as a cluster's tiles together.
  bool skips_empty = false;      // A tile with nothing kept is left alone, and does not get zeros.
  int workers = 0;               // Clusters in the grid.
  PaceCounters* pace = nullptr;  // Zeros.
  PaceCounters* next_pace = nullptr;  // Made zeros, for the next product.
};

template <class EpilogueArguments>
struct GemmWith {
  GemmArguments gemm;
  EpilogueArguments epilogue;
};

// Where a product goes, if it may be one of several that make up a longer depth. Those before the
// last leave their total in `sums`. The last is the one that reaches the device's count.
struct StoreArguments {
  Matrix sums;         // fp32, in whole lines. Without it, every product is the last.
  Matrix out;          // At any alignment. For a kernel that has none, no product is the last.
  const float* scale;  // Applies to `out`, if the operands are fp16.
  bool resumes;        // An earlier product has begun the total.
  bool adds_to_out;
  const u32* out_rows = nullptr;  // Where each row goes in `out`, for a kernel that scatters.
};

// Each warp that holds sums has this much shared memory, to turn them into whole lines.
inline constexpr int kWarpBufferBytes = 16 * kLineBytes;

}  // namespace kiln::device
