// What the products over segments are launched with. Both sides compile this file.
#pragma once

#include "templates/segments/arguments.h"
#include "templates/segments/tile_view.h"

namespace kiln::device {

// It is one of these:
//
//   - A's packed rows times B, a dense matrix for each segment, which gives packed rows.
//   - A contraction: transposed A times B, both packed, which gives dense matrices. Those are
//   summed
//     over the segments if `out` has a batch of 1.
//   - A times transposed B for each packed row, which is the batch of all three.
//
// The last two are summed over the heads if `out` has one head.
struct MatmulArguments {
  GridOperand a;
  GridOperand b;
  MatrixGrid out;
  MatrixGrid bias;  // One row.
  MatrixGrid sums;  // fp32, with `splits` matrices in its batch for each in that of `out`.
  Segments segments;
  int heads;
  int splits;           // The parts into which a contraction cuts its rows.
  bool merges;          // The segments have no holes and share the dense matrix, so they are one.
  bool out_in_vectors;  // Its rows are whole, aligned vectors.
  u32 max_jobs;         // No fewer than a valid structure has.
  u32 workers;
  Fault* fault;
};

inline constexpr int kSumSplitsThreads = 256;

// A warp's job in a product for each row is 16 rows of a result, this wide.
inline constexpr int kPerRowColumns = 64;
inline constexpr int kPerRowThreads = 128;

}  // namespace kiln::device
