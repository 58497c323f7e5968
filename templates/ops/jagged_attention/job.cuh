// A job is one tile of own rows in one head. Blocks draw them by ticket, as their costs differ.
#pragma once

#include "templates/ops/jagged_attention/arguments.h"
#include "templates/segments/tile_cursor.cuh"

namespace kiln::device {

// Positions in a segment.
struct Span {
  int begin;
  int end;
};

struct Job {
  int segment;
  int head;
  int position;  // Of the tile's first row.
  Rows own;      // It has no length if either structure is bad.
  int other_start;
  int other_length;

  // What the band shows to own position `row`. It may be empty, or even reversed.
  KILN_DEVICE Span seen_from(const Band& band, int row) const {
    if (band.aligns_ends) row += other_length - own.length;
    return {max(row - band.before, 0), min(row + band.after + 1, other_length)};
  }

  // What it shows to any of `count` positions from `row` on.
  KILN_DEVICE Span seen_from(const Band& band, int row, int count) const {
    if (row >= own.length) return {};
    return {seen_from(band, row).begin, seen_from(band, min(row + count, own.length) - 1).end};
  }
};

// For whole warps. A head's tiles are consecutive, so that they meet in the L2 cache, and those
// that a causal mask leaves the most work come first.
template <class Spec>
class JobFinder {
 public:
  // Tickets must rise. Returns whether there is such a job.
  KILN_DEVICE bool find(const AttentionArguments& arguments, u32 ticket, Job& job) {
    const u32 heads =
        Spec::kOwnsKeys ? arguments.query_heads / arguments.group : arguments.query_heads;
    if (ticket >= arguments.max_jobs) return false;
    const Segments& own = arguments.own_segments;
    const SegmentTiles tiles =
        cursor_.seek(ticket / heads, own.count, static_cast<int>(own.rows),
                     [&](int number) { return segment(arguments, number).own; });
    if (tiles.count == 0) return false;
    const u32 index = ticket - tiles.first * heads;
    const u32 tile = index % tiles.count;
    job = segment(arguments, tiles.segment);
    job.head = static_cast<int>(index / tiles.count);
    job.position = (Spec::kOwnsKeys ? tile : tiles.count - 1 - tile) * Spec::kTileRows;
    return true;
  }

 private:
  KILN_DEVICE static Job segment(const AttentionArguments& arguments, int number) {
    Rows own = rows_at(arguments.own_segments, number, arguments.fault);
    const Rows other = rows_at(arguments.other_segments, number, arguments.fault);
    if (other.bad) own = {own.start, 0, own.span, true};
    return {number, 0, 0, own, other.start, other.length};
  }

  TileCursor<Spec::kTileRows> cursor_;
};

}  // namespace kiln::device
