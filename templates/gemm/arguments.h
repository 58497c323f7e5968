// Arguments of a GEMM, C[M, N] = A[M, K] * B[N, K]^T. Shared by host and device code.
//
// M, N and K are called rows, columns and depth. Both operands are K-major, unless the kernel's
// Spec says that one is transposed. A step is one iteration of the main loop: 128 bytes of K.
#pragma once

#include "templates/common/matrix.h"

namespace kiln::device {

// A size that may be known only on the device: clamp(*count - first, 0, most). It is `most` if
// `count` is null.
struct Extent {
  const int* count;
  int first;
  int most;
};

// If K is known only on the device, a GEMM reads on to the next multiple of this, so both operands
// must hold zeros that far. Past the end of a matrix, the loads supply the zeros.
inline constexpr int kDepthGranule = 64;

// Its start and stride must be multiples of 16 bytes.
struct GemmOperand {
  TensorMap map;  // Only for the wgmma main loop.
  Matrix matrix;
};

// Split-K, for when there are too few tiles to fill the GPU. The kernel chooses the number of
// splits and writes it to `chosen`. Each split leaves its own fp32 partial sums.
struct SplitK {
  int room_rows;  // Rows available for all the splits' partial sums. 0 means no split-K.
  int depth;      // The K that the choice assumes, so that launches that accumulate agree.
  int* chosen;
};

// What a kernel's BlockMask covers.
enum class Masked { kNothing, kResult, kA };

// Block sparsity: a flag for each mask block of a matrix. Dropped blocks of A are never read, and
// those of the result need not be written.
struct BlockMask {
  struct Axis {
    int shift;  // log2 of a mask block's length along this axis.
    i64 stride;
  };

  bool* kept;  // Null keeps them all.
  Axis down;
  Axis across;
};

// What the workers of one launch share. See tickets.cuh and pace.cuh.
struct GemmCounters {
  static constexpr int kCheckpoints = 4;
  u32 tickets;
  u32 members;
  u32 arrivals[kCheckpoints];
};

// A call's GEMMs take these in turn. Each zeroes those of the GEMM after next, as the next may run
// beside it. An earlier kernel must zero the first two.
struct GemmCounterRing {
  static constexpr int kCount = 4;
  GemmCounters counters[kCount];
};

struct GemmArguments {
  GemmOperand a;
  GemmOperand b;
  Extent rows;
  int columns;
  Extent depth;
  SplitK split_k = {};
  BlockMask mask = {};         // For A, a mask block is as tall as a cluster's tiles together.
  bool skips_empty = false;    // A fully masked tile is left alone, and does not get zeros.
  int workers = 0;             // Persistent clusters in the grid.
  bool draws_tickets = false;  // There may be more tiles than workers.
  // It needs nothing from the previous kernel, which is a GEMM, and so can fill its last wave.
  bool is_independent = false;
  GemmCounters* counters = nullptr;
  GemmCounters* later_counters = nullptr;  // To zero.
  // Only the counters and the epilogue's inputs come from the previous kernel, so it starts without
  // waiting, on so many tiles for each worker.
  int early_tiles = 0;
  int a_box_rows = 0;  // With few rows, TMA would be slow to fill the rest of A's tile with zeros.
};

template <class EpilogueArguments>
struct GemmWith {
  GemmArguments gemm;
  EpilogueArguments epilogue;
};

// Arguments of the storing epilogue. A long K may be spread over several launches: all but the last
// leave their running total in `sums`, and the last writes `out`. The last is the one whose K
// extent reaches the count on the device.
struct StoreArguments {
  Matrix sums;         // fp32, with rows of whole lines. If null, every launch is the last.
  Matrix out;          // At any alignment. Without Spec::kFinishes, no launch is the last.
  const float* scale;  // Applies to `out`, if the operands are fp16.
  bool resumes;        // An earlier launch has begun the total.
  bool adds_to_out;
  const u32* out_rows = nullptr;  // Where each row goes in `out`, for a kernel that scatters.

  // For a kernel that subtracts an outer product from A * B^T. Both have room for whole tiles.
  const float* row_terms = nullptr;     // Null stands for ones.
  const float* column_terms = nullptr;  // Null subtracts nothing.
};

// Shared memory for each warp's epilogue, which stages accumulators there to store whole lines.
inline constexpr int kWarpBufferBytes = 16 * kLineBytes;

}  // namespace kiln::device
