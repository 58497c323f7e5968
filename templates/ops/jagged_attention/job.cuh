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

// Turns tickets into jobs, on a whole warp. A head's tiles are consecutive, so that they share
// streamed rows in the L2 cache. Those with the most work under a causal mask come first.
template <class Spec>
class JobFinder {
 public:
  // Tickets must rise. Returns whether there is such a job.
  KILN_DEVICE bool find(const AttentionArguments& arguments, u32 ticket, Job& job) {
    const u32 heads =
        Spec::kKeysResident ? arguments.query_heads / arguments.group : arguments.query_heads;
    if (ticket >= arguments.max_jobs) return false;
    const Segments& resident = arguments.resident_segments;
    const SegmentTiles tiles =
        cursor_.seek(ticket / heads, resident.count, static_cast<int>(resident.rows),
                     [&](int number) { return segment(arguments, number).resident; });
    if (tiles.count == 0) return false;
    const u32 index = ticket - tiles.first * heads;
    const u32 tile = index % tiles.count;
    job = segment(arguments, tiles.segment);
    job.head = static_cast<int>(index / tiles.count);
    job.position = (Spec::kKeysResident ? tile : tiles.count - 1 - tile) * Spec::kTileRows;
    return true;
  }

 private:
  KILN_DEVICE static Job segment(const AttentionArguments& arguments, int number) {
    Rows resident = rows_at(arguments.resident_segments, number, arguments.fault);
    const Rows streamed = rows_at(arguments.streamed_segments, number, arguments.fault);
    if (streamed.bad) resident = {resident.start, 0, resident.span, true};
    return {number, 0, 0, resident, streamed.start, streamed.length};
  }

  TileCursor<Spec::kTileRows> cursor_;
};

}  // namespace kiln::device
