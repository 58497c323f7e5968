// The groups of a grouped GEMM. Where the segments' boundaries do not affect the result, they are
// merged into one group, so that tiles are full however short the segments are.
#pragma once

#include "templates/ops/jagged_matmul/arguments.h"
#include "templates/segments/tile_cursor.cuh"

namespace kiln::device {

KILN_DEVICE int count_segments(const MatmulArguments& arguments) {
  return arguments.merges ? 1 : arguments.segments.count;
}

// Numbers -1 and count_segments() give the margins.
KILN_DEVICE Rows rows_at(const MatmulArguments& arguments, int number) {
  if (!arguments.merges) return rows_at(arguments.segments, number, arguments.fault);
  const Rows before = Rows::of(margin(arguments.segments, true));
  Rows after = Rows::of(margin(arguments.segments, false));
  // If the offsets end below their start, the margins must still not overlap.
  if (after.start < before.span)
    after = {before.span, 0, after.start + after.span - before.span, true};
  const int length = after.start - before.span;
  return number < 0 ? before : number > 0 ? after : Rows{before.span, length, length, false};
}

// A contraction by cuBLAS has summed over all the rows, and must be done again if any are margin.
KILN_DEVICE bool is_contracted_already(const MatmulArguments& arguments) {
  return arguments.follows_blas && rows_at(arguments, 0).length == arguments.segments.rows;
}

// Reports bad offsets, for a kernel that would not otherwise read them all. The whole grid calls
// this.
template <int kThreads>
KILN_DEVICE void check_segments(const MatmulArguments& arguments) {
#pragma unroll 1
  for (u32 number = block_index() * kThreads + thread_index(); number < arguments.segments.count;
       number += arguments.workers * kThreads)
    segment_at(arguments.segments, static_cast<int>(number), arguments.fault);
}

}  // namespace kiln::device
