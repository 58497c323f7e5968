// The tile scheduler. A *job* is one tile of resident rows in one head. Jobs differ in cost, so
// persistent blocks draw them dynamically, by a ticket from an atomic counter.
#pragma once

#include "templates/ops/jagged_attention/arguments.h"
#include "templates/segments/tile_cursor.cuh"

namespace kiln::device {

// The positions [begin, end) of a segment.
struct Span {
  int begin;
  int end;
};

struct Job {
  int segment;
  int head;
  int position;   // Of the tile's first row.
  Rows resident;  // Its length is 0 if the segment is bad on either side.
  int streamed_start;
  int streamed_length;
  int key_head;
  int split;  // In a keys pass, which share of the group's query heads it takes.

  // The streamed positions in the window of resident position `row`. `end` may be at or before
  // `begin`.
  KILN_DEVICE Span seen_from(const Window& window, int row) const {
    if (window.aligns_ends) row += streamed_length - resident.length;
    return {max(row - window.before, 0), min(row + window.after + 1, streamed_length)};
  }

  // The union of the windows of `count` positions from `row` on.
  KILN_DEVICE Span seen_from(const Window& window, int row, int count) const {
    if (row >= resident.length) return {};
    return {seen_from(window, row).begin,
            seen_from(window, min(row + count, resident.length) - 1).end};
  }
};

KILN_DEVICE Rows spoilt(const Rows& rows) { return {rows.start, 0, rows.span, true}; }

KILN_DEVICE Rows paged_rows_at(const Segments& segments, int number, Fault* fault) {
  if (number < 0 || number == segments.count) return {};
  const i64 length = read(segments.lengths, number);
  if (length >= 0 && length <= segments.rows) return Rows::of({0, length, length, false});
  report_bad_data(fault, FaultKind::kLength, number, length);
  return spoilt({});
}

// What all the jobs of a segment or a margin have in common.
template <class Spec>
KILN_DEVICE Job segment_job(const AttentionArguments& arguments, int number) {
  Rows resident = rows_at(arguments.resident_segments, number, arguments.fault);
  const Rows streamed = Spec::kPaged
                            ? paged_rows_at(arguments.streamed_segments, number, arguments.fault)
                            : rows_at(arguments.streamed_segments, number, arguments.fault);
  if (streamed.bad) resident = spoilt(resident);
  return {number, 0, 0, resident, streamed.start, streamed.length};
}

struct Query {
  int position;
  int head;
};

// With Spec::kPacksHeads, a tile has a row for each query of each head of a group, from `head` on.
template <class Spec>
KILN_DEVICE Query query_in_row(const AttentionArguments& arguments, int row, int head) {
  if constexpr (!Spec::kPacksHeads) return {row, head};
  const int position = static_cast<int>(static_cast<u32>(row) / arguments.group);
  return {position, head + row - position * arguments.group};
}

// A number that no other tile of the same side has, from 0 to rows / kRows + segments.
template <int kRows>
KILN_DEVICE u32 tile_number(int segment, int start, int position) {
  return static_cast<u32>(start) / kRows + segment + static_cast<u32>(position) / kRows;
}

// Turns tickets into jobs, on a whole warp.
//
// A segment's heads come in *sections*, whose streamed rows fit in the L2 cache together. Within a
// section, the tiles with the most work under a causal mask come first, so that the GPU's last jobs
// are short. For keys that is in rising order, which query_sums.cuh relies on.
template <class Spec>
class JobFinder {
 public:
  // Tickets must rise. Returns whether there is such a job.
  KILN_DEVICE bool find(const AttentionArguments& arguments, u32 ticket, Job& job) {
    const u32 splits = Spec::kKeysResident ? arguments.splits.count : 1;
    const u32 heads = Spec::kKeysResident ? arguments.query_heads / arguments.group * splits
                                          : arguments.query_heads;
    if (ticket >= arguments.max_jobs) return false;
    const Segments& resident = arguments.resident_segments;
    const SegmentTiles tiles = cursor_.seek(
        ticket / heads, resident.count, static_cast<int>(resident.rows),
        [&](int number) { return note(arguments, segment_job<Spec>(arguments, number)); },
        Spec::kIsForward ? arguments.decode.max_rows : 0);
    if (tiles.count == 0) return false;
    job = segment_job<Spec>(arguments, tiles.segment);
    if (Spec::kIsFused && ballot(first_bad_ < tiles.segment) != 0)
      job.resident = spoilt(job.resident);

    // Counted from the end, so that only the first section can be narrow.
    u32 later_jobs = (tiles.first + tiles.count) * heads - 1 - ticket;
    u32 width = section_width(arguments, job.streamed_length, heads);
    u32 later_heads = 0;
    if (width < heads) {
      later_heads = later_jobs / (width * tiles.count) * width;
      later_jobs -= later_heads * tiles.count;
      width = min(width, heads - later_heads);
    }
    const u32 later_tiles = later_jobs / width;
    const u32 head = heads - 1 - later_heads - later_jobs % width;
    job.head = static_cast<int>(head / splits);
    job.key_head = Spec::kKeysResident ? job.head : job.head / arguments.group;
    job.split = static_cast<int>(head % splits);
    job.position =
        (Spec::kKeysResident ? tiles.count - 1 - later_tiles : later_tiles) * Spec::kTileRows;
    return true;
  }

 private:
  // In the jobs' heads, of which there are `heads`.
  KILN_DEVICE static u32 section_width(const AttentionArguments& arguments, int length, u32 heads) {
    const int doublings = leading_zeros(length | 1) - leading_zeros(Spec::kSectionRows - 1);
    const u32 streamed_heads = 1U << max(doublings, 0);
    const u64 width = Spec::kKeysResident
                          ? streamed_heads * arguments.splits.count / arguments.group
                          : u64{streamed_heads} * arguments.group;
    return min<u64>(max<u64>(width, 1), heads);
  }

  // Queries after bad offsets may overlap earlier ones, to whose dQ the fused pass would then add.
  KILN_DEVICE Rows note(const AttentionArguments& arguments, const Job& job) {
    if (Spec::kIsFused && job.resident.bad) {
      const Rows queries = rows_at(arguments.streamed_segments, job.segment, arguments.fault);
      if (queries.bad && queries.start + queries.span == arguments.streamed_segments.rows)
        first_bad_ = min(first_bad_, job.segment);
    }
    return job.resident;
  }

  TileCursor<Spec::kTileRows> cursor_;
  int first_bad_ = kMaxPackedRows;  // Of the segments that this lane has seen.
};

}  // namespace kiln::device
