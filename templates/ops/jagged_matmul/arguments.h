// The arguments of the grouped GEMM kernels. Host and device both compile this file.
#pragma once

#include "templates/segments/arguments.h"
#include "templates/segments/tile_view.h"

namespace kiln::device {

// A launch computes one of these, where s is a segment and r a packed row:
//
//   row_tiles.cuh         out[rows of s] = A[rows of s] * B[s] + bias
//   contracted_tiles.cuh  out[s] = A[rows of s]^T * B[rows of s], summed over s if out's batch is 1
//   per_row.cuh           out[r] = A[r] * B[r]^T, where r is the batch index of all three
//
// The last two are summed over the heads if `out` has one head.
struct MatmulArguments {
  GridOperand a;
  GridOperand b;
  MatrixGrid out;
  MatrixGrid bias;  // One row.
  MatrixGrid sums;  // Split-K's fp32 partial results: `splits` matrices for each of `out`.
  Segments segments;
  int heads;
  int splits;           // The split-K factor of a contraction.
  bool merges;          // The segments have no holes and share any dense matrix, so act as one.
  bool out_in_vectors;  // Its rows are whole, aligned vectors.
  u32 max_jobs;         // No fewer than valid offsets can give.
  u32 workers;
  u32* tickets;  // Starts as 0. Null if there is a worker for each job.
  // cuBLAS has multiplied all the rows, as it knows nothing of segments. Only the margins are left.
  bool follows_blas;
  Fault* fault;
};

inline constexpr int kSumSplitsThreads = 256;

// In per_row.cuh, a warp computes 16 rows of a result by this many columns.
inline constexpr int kPerRowColumns = 64;
inline constexpr int kPerRowThreads = 128;

}  // namespace kiln::device
