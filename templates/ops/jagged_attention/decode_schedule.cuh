// Chooses each segment's number of pieces (decode_job.cuh) from the lengths on the device, so a
// captured graph follows them. One block adds up the work, which gives the size of a piece, and
// then takes prefix sums of the segments' jobs and partials.
//
// It also starts the forward pass's tickets: past its last job, if nothing is left for it.
#pragma once

#include "templates/common/thread_group.cuh"
#include "templates/ops/jagged_attention/decode_job.cuh"

namespace kiln::device {

template <class Spec>
class ScheduleDecode {
 public:
  using Arguments = AttentionArguments;

  KILN_DEVICE static void run(const Arguments& arguments) {
    pdl_launch_dependents();
    const DecodeSchedule& schedule = arguments.decode;
    const int segments = arguments.resident_segments.count;
    const Survey survey = take_survey(arguments);
    const u64 all_steps = survey.steps * (arguments.query_heads / arguments.group);
    const u64 piece_steps = steps_in_piece(arguments, all_steps);
    Counts earlier = {};
#pragma unroll 1
    for (int first = 0; first < segments; first += Spec::kThreads) {
      const int number = first + thread_index();
      u32 pieces = 1;
      Counts own = {};
      if (number < segments && number <= survey.last) {
        const DecodeSegment<Spec> segment(arguments, number);
        if (segment.tiles > 0) pieces = max<u64>(segment.steps() / piece_steps, 1);
        own = {pieces * segment.tiles,
               pieces > 1 ? pieces * segment.tiles : 0,
               {pieces > 1 && pieces <= kFewPieces, pieces > kFewPieces}};
      }
      const Counts before = sum_before(own, earlier);
      if (number >= segments) continue;
      schedule.first_jobs[number] = static_cast<i32>(before.jobs);
      schedule.places[number] = {pieces, before.partials};
      if (own.split.few != 0) schedule.split_numbers[before.split.few] = number;
      if (own.split.many != 0) schedule.split_numbers[segments - 1 - before.split.many] = number;
    }
    if (thread_index() != 0) return;
    schedule.first_jobs[segments] = static_cast<i32>(earlier.jobs);
    *schedule.split = earlier.split;
    *arguments.tickets = survey.has_others != 0 ? 0 : 1U << 31;
  }

 private:
  static constexpr int kWarps = Spec::kThreads / kWarpSize;

  struct Survey {
    u64 steps = 0;
    int last = 0x7fffffff;  // Those after it may overlap it, as tile_cursor.cuh explains.
    u32 has_others = 0;

    template <int kLanes>
    KILN_DEVICE void merge_lanes() {
      steps = sum_lanes<kLanes>(steps);
      last = reduce_lanes<kLanes>(last, [](int a, int b) { return min(a, b); });
      has_others = reduce_lanes<kLanes>(has_others, [](u32 a, u32 b) { return a | b; });
    }
  };

  struct Counts {
    u32 jobs;
    u32 partials;
    SplitSegments split;

    KILN_DEVICE void add(const Counts& other) {
      jobs += other.jobs;
      partials += other.partials;
      split.few += other.split.few;
      split.many += other.split.many;
    }
  };

  // Short pieces keep the last wave short, but each costs a start, and a merge for each head. So
  // they are less than ample only to fill the GPU, and never so short that their partials overflow.
  KILN_DEVICE static u64 steps_in_piece(const Arguments& arguments, u64 all_steps) {
    const u64 ample_rows = kFewestPieceRows * min(max(arguments.group, 4), kFragmentRows);
    constexpr u64 kJobsToFill = 2048;
    const u64 wanted = min(all_steps / kJobsToFill, ample_rows / Spec::kStepRows);
    return max(max<u64>(wanted, kFewestPieceRows / Spec::kStepRows),
               all_steps / max(arguments.decode.max_partials, 1U) + 1);
  }

  KILN_DEVICE static Survey take_survey(const Arguments& arguments) {
    const Segments& queries = arguments.resident_segments;
    const GroupReduction<ThreadGroup<Spec::kThreads, Spec::kThreads>, Survey> reduction;
    Survey survey;
#pragma unroll 1
    for (int number = thread_index() - 1; number <= queries.count; number += Spec::kThreads) {
      const DecodeSegment<Spec> segment(arguments, number);
      const Rows& rows = segment.job.resident;
      survey.steps += u64{segment.tiles} * segment.steps();
      survey.has_others |= rows.span > 0 && segment.tiles == 0;
      if (rows.is_last_of(static_cast<int>(queries.rows))) survey.last = min(survey.last, number);
    }
    return reduction.finish(survey);
  }

  // Returns `total` plus the earlier threads' counts, and adds all the threads' to `total`.
  KILN_DEVICE static Counts sum_before(const Counts& own, Counts& total) {
    const Counts through = {running_sum(own.jobs),
                            running_sum(own.partials),
                            {running_sum(own.split.few), running_sum(own.split.many)}};
    Counts* const of_warps = static_shared<Counts, kWarps>();
    if (lane_index() == kWarpSize - 1) of_warps[warp_index()] = through;
    sync_block();  // Every warp has written its sum.
    Counts before = {through.jobs - own.jobs,
                     through.partials - own.partials,
                     {through.split.few - own.split.few, through.split.many - own.split.many}};
#pragma unroll 4
    for (int warp = 0; warp < kWarps; ++warp) {
      if (warp == warp_index()) before.add(total);
      total.add(of_warps[warp]);
    }
    sync_block();  // They may be overwritten.
    return before;
  }
};

}  // namespace kiln::device
