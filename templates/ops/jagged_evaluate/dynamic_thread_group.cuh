// The threads that share a chunk, laid out as column lanes x step lanes. Unlike a ThreadGroup's,
// the shape is a launch argument, so one kernel serves segments of any length and rows of any
// width.
#pragma once

#include "templates/common/lanes.cuh"
#include "templates/expression/values.cuh"
#include "templates/ops/jagged_evaluate/arguments.h"

namespace kiln::device {

template <class Spec>
class DynamicThreadGroup {
 public:
  KILN_DEVICE DynamicThreadGroup(const Walk& walk, u32 job)
      : columns_(walk.columns),
        column_lanes_(1 << walk.schedule.column_shift),
        step_lanes_(1 << walk.schedule.step_shift) {
    const Schedule& schedule = walk.schedule;
    column_lane_ = thread_index() & (column_lanes_ - 1);
    step_lane_ = (thread_index() >> schedule.column_shift) & (step_lanes_ - 1);
    slot_ = schedule.groups == 1 ? job : job / schedule.groups;
    const u32 column_group = job - slot_ * schedule.groups;
    kept_ = Spec::kFoldsVector ? column_group : column_group * column_lanes_ + column_lane_;
  }

  KILN_DEVICE u32 slot() const { return slot_; }
  KILN_DEVICE int step_lane() const { return step_lane_; }
  KILN_DEVICE int step_lanes() const { return step_lanes_; }

  // Which of the kept columns this thread works for, if any.
  KILN_DEVICE u32 kept() const { return kept_; }
  KILN_DEVICE bool has_column() const { return kept_ < columns_.kept; }

  // Whether this is the one thread that writes its kept column's results.
  KILN_DEVICE bool leads() const {
    return has_column() && step_lane_ == 0 && (!Spec::kFoldsVector || column_lane_ == 0);
  }

  // The flat column for this thread's kept column and the given folded one.
  KILN_DEVICE u32 column(u32 folded = 0) const {
    return Spec::kFoldsVector ? kept_ * columns_.folded + folded : folded * columns_.kept + kept_;
  }

  template <class Visit>
  KILN_DEVICE void for_each_column(Visit visit) const {
    if (!has_column()) return;
    if constexpr (Spec::kScope == Scope::kElement) {
      visit(kept_);
    } else {
#pragma unroll 1
      for (u32 folded = Spec::kFoldsVector ? column_lane_ : 0; folded < columns_.folded;
           folded += Spec::kFoldsVector ? column_lanes_ : 1) {
        visit(column(folded));
      }
    }
  }

  // An all-reduce, in a fixed order, over the threads that work for the same results. The group
  // must be at most a warp, or else the whole block.
  template <class State, int kCount>
  KILN_DEVICE void merge(Values<State, kCount>& states) const {
    const int size = column_lanes_ * step_lanes_;
    const int distinct = Spec::kFoldsVector ? 1 : column_lanes_;
#pragma unroll 1
    for (int mask = distinct; mask < min(size, kWarpSize); mask *= 2) {
#pragma unroll
      for (State& state : states.items) state.merge_lane(mask);
    }
    if (size > kWarpSize) merge_warps(states, distinct);
  }

 private:
  // One thread merges each result, which takes far fewer instructions than all merging all.
  template <class State, int kCount>
  KILN_DEVICE static void merge_warps(Values<State, kCount>& states, int distinct) {
    constexpr int kWarps = Spec::kThreads / kWarpSize;
    constexpr int kResults = Spec::kFoldsVector ? 1 : Spec::kGroupColumns;
    State* shared = static_shared<State, kWarps * kResults>();
    const int lane = lane_index() & (distinct - 1);
    if (lane == lane_index()) {
#pragma unroll
      for (int i = 0; i < kCount; ++i)
        shared[warp_index() * kResults + i * distinct + lane] = states[i];
    }
    sync_block();  // Every warp has written its states.
#pragma unroll 1
    for (int result = thread_index(); result < distinct * kCount; result += Spec::kThreads) {
      State total = shared[result];
#pragma unroll
      for (int warp = 1; warp < kWarps; ++warp) total.merge(shared[warp * kResults + result]);
      shared[result] = total;
    }
    sync_block();  // The totals have replaced the first warp's states.
#pragma unroll
    for (int i = 0; i < kCount; ++i) states[i] = shared[i * distinct + lane];
  }

  const Columns& columns_;
  int column_lanes_;
  int step_lanes_;
  int column_lane_;
  int step_lane_;
  u32 slot_;
  u32 kept_;
};

}  // namespace kiln::device
