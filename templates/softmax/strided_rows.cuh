// Staging for rows whose elements are apart. A lane has each, and its neighbours the adjacent ones.
#pragma once

#include "templates/common/lanes.cuh"
#include "templates/common/pack.cuh"

namespace kiln::device {

// Copies element i of this lane's `row` to slots[i * slot_stride], if each few of the warp's rows
// make whole aligned vectors. Returns whether they do. The lanes' slots must be adjacent.
template <class T>
KILN_DEVICE bool stage_across_rows(Pack<T, 1>* slots, int slot_stride, const T* row, i64 stride,
                                   int width) {
  constexpr int kRows = kWidestAccess / sizeof(T);
  constexpr int kRuns = kWarpSize / kRows;
  const T* const own_run = shuffle(row, lane_index() / kRows * kRows);
  const bool is_in_run = row == own_run + lane_index() % kRows && stride % kRows == 0 &&
                         Pack<T, kRows>::is_aligned(own_run) && width > 0;
  if (ballot(!is_in_run) != 0) return false;
  const int lane = lane_index() % kRuns * kRows;  // The first of the run that this one copies.
  const T* const source = shuffle(row, lane);
#pragma unroll 4
  for (int i = lane_index() / kRuns; i < width; i += kRows)
    copy_async(slots + i * slot_stride + (lane - lane_index()), source + i * stride);
  wait_for_copies();
  sync_warp();  // Other lanes have filled this one's slots.
  return true;
}

}  // namespace kiln::device
