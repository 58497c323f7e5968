// How the decode pass divides its work. It takes the good segments with at most kDecodeRows
// queries, and the forward pass takes the rest.
//
// The queries of a group's heads are packed into tiles of 16 rows, so that they share each load of
// a key. A long segment's keys are cut into *pieces*, as in Flash-Decoding. A job is one piece for
// one tile. If a segment has several pieces, each job leaves a *partial* result for
// decode_merge.cuh.
#pragma once

#include "templates/gemm/fragment.cuh"
#include "templates/ops/jagged_attention/job.cuh"

namespace kiln::device {

template <class Spec>
struct DecodeSegment {
  KILN_DEVICE DecodeSegment(const AttentionArguments& arguments, int number)
      : job(segment_job<Spec>(arguments, number)),
        seen(job.seen_from(arguments.window, 0, kDecodeRows)) {
    if (Spec::kPaged) seen.begin &= -kBandRows;
    if (job.resident.is_short(number, arguments.resident_segments.count, kDecodeRows))
      tiles = ceil_div(job.resident.span * arguments.group, kFragmentRows);
  }

  KILN_DEVICE u32 steps() const { return ceil_div(max(seen.end - seen.begin, 0), Spec::kStepRows); }

  // The keys of one of `pieces`.
  KILN_DEVICE Span piece(u32 number, u32 pieces) const {
    const auto start_of = [&](u32 nth) {
      const u32 first_step = steps() / pieces * nth + min(nth, steps() % pieces);
      return seen.begin + static_cast<int>(first_step) * Spec::kStepRows;
    };
    return {start_of(number), min(start_of(number + 1), seen.end)};
  }

  Job job;
  Span seen;      // By any of its queries.
  u32 tiles = 0;  // None if the forward pass takes it.
};

// O, m and l of forward.cuh, for a tile's rows over one piece.
template <class Spec>
struct DecodePartial {
  // `job` counts within the segment and key head.
  KILN_DEVICE static DecodePartial& of(const AttentionArguments& arguments,
                                       const DecodePlace& place, u32 job, int key_head) {
    const u32 index = (place.first_partial + job) * (arguments.query_heads / arguments.group);
    return reinterpret_cast<DecodePartial*>(arguments.decode.partials)[index + key_head];
  }

  float out[kFragmentRows][Spec::kValueSize];
  FloatPair states[kFragmentRows];
};

}  // namespace kiln::device
