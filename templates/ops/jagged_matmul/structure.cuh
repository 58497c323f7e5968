// The segments as a product sees them: merged into one where that makes no difference, so that its
// tiles are full however short they are.
#pragma once

#include "templates/ops/jagged_matmul/arguments.h"
#include "templates/segments/tile_cursor.cuh"

namespace kiln::device {

KILN_DEVICE int count_segments(const MatmulArguments& arguments) {
  return arguments.merges ? 1 : arguments.segments.count;
}

// The margins are -1 and the count.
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

// For a kernel that would not otherwise read every offset. It takes the whole grid.
template <int kThreads>
KILN_DEVICE void check_segments(const MatmulArguments& arguments) {
#pragma unroll 1
  for (u32 number = block_index() * kThreads + thread_index(); number < arguments.segments.count;
       number += arguments.workers * kThreads)
    segment_at(arguments.segments, static_cast<int>(number), arguments.fault);
}

}  // namespace kiln::device
