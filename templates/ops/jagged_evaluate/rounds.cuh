// Assigns jobs to thread groups. Each normally takes one. Where segments are so short that starting
// a warp and reading their offsets would outlast the work, a group loops over several, one per
// round.
#pragma once

#include "templates/common/lanes.cuh"
#include "templates/ops/jagged_evaluate/arguments.h"

namespace kiln::device {

// This thread's group, counted through the grid.
template <int kThreads>
KILN_DEVICE u32 thread_group_index(const Schedule& schedule) {
  const int shift = schedule.column_shift + schedule.step_shift;
  return block_index() * (kThreads >> shift) + (thread_index() >> shift);
}

// A warp of looping groups has consecutive jobs. Each lane tests one with has_work(), and the warp
// skips the rounds in which no job has any.
template <int kThreads, class HasWork, class Take>
KILN_DEVICE void for_each_job(const Schedule& schedule, HasWork has_work, Take take) {
  const u32 group = thread_group_index<kThreads>(schedule);
  u32 job = group + (schedule.looping_groups << schedule.round_shift) - schedule.looping_groups;
  u32 per_round = 1;
  u32 pending = 1;
  if (group < schedule.looping_groups) {
    per_round = kWarpSize >> (schedule.column_shift + schedule.step_shift);
    const u32 first = (group & -per_round) << schedule.round_shift;
    job = first + (group & (per_round - 1));
    const u32 lane = lane_index();
    pending = ballot(lane < per_round << schedule.round_shift && has_work(first + lane));
  }
#pragma unroll 1
  for (; pending != 0; pending >>= per_round, job += per_round) {
    if ((pending & ((1U << per_round) - 1)) != 0) take(job);
  }
}

}  // namespace kiln::device
