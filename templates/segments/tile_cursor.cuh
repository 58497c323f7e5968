// Maps a tile's number to its segment, for the tile schedulers of persistent kernels. It needs no
// precomputed table.
#pragma once

#include "templates/segments/segments.cuh"

namespace kiln::device {

// A Segment in 32 bits, for tensors of at most kMaxPackedRows.
struct Rows {
  int start;
  int length;
  int span;
  bool bad;

  KILN_DEVICE static Rows of(const Segment& segment) {
    return {static_cast<int>(segment.start), static_cast<int>(segment.length),
            static_cast<int>(segment.span), segment.bad};
  }

  KILN_DEVICE bool is_last_of(int rows) const { return span > 0 && start + span == rows; }

  // Whether it is a good segment, and no margin, that spans at most `most` rows.
  KILN_DEVICE bool is_short(int number, int segments, int most) const {
    return static_cast<u32>(number) < static_cast<u32>(segments) && !bad && span <= most;
  }
};

// Numbers -1 and segments.count give the margins.
KILN_DEVICE Rows rows_at(const Segments& segments, int number, Fault* fault) {
  const bool is_margin = number < 0 || number == segments.count;
  return Rows::of(is_margin ? margin(segments, number < 0) : segment_at(segments, number, fault));
}

struct SegmentTiles {
  int segment;
  u32 first;  // The number of its first tile.
  u32 count;  // 0 if there is no such segment.
};

// Tiles cover the span of each segment and margin, and are numbered in order. A warp takes a prefix
// sum of their counts, 32 segments at a time, and never goes back, so it reads each offset once.
//
// The tiles end with the first span that reaches the last row. Bad offsets make such a span, so
// each row is in exactly one tile whatever the offsets hold.
template <int kTileRows>
class TileCursor {
 public:
  // A whole warp calls this, and `tile` must not decrease between calls. rows_of(n) gives the Rows
  // for n from -1 to `segments`, and `rows` is the number of packed rows. A good segment that
  // spans at most `skipped` rows has no tiles.
  template <class RowsOf>
  KILN_DEVICE SegmentTiles seek(u32 tile, int segments, int rows, RowsOf rows_of, int skipped = 0) {
#pragma unroll 1
    for (u32 total; tile - before_ >= (total = shuffle(through_, kWarpSize - 1));) {
      if (first_ + kWarpSize > segments) return {};
      first_ += kWarpSize;
      before_ += total;
      const int number = first_ + lane_index();
      const Rows own = number <= segments ? rows_of(number) : Rows{};
      const u32 enders = ballot(own.is_last_of(rows));
      const bool is_skipped = skipped > 0 && own.is_short(number, segments, skipped);
      const bool has_tiles =
          !is_skipped && !has_ended_ && (enders & ((1U << lane_index()) - 1)) == 0;
      has_ended_ |= enders != 0;
      through_ = running_sum<u32>(has_tiles ? ceil_div(own.span, kTileRows) : 0);
    }
    const int lane = count_bits(ballot(through_ <= tile - before_));
    const u32 previous = shuffle(through_, lane - 1);
    const u32 earlier = lane > 0 ? previous : 0;
    return {first_ + lane, before_ + earlier, shuffle(through_, lane) - earlier};
  }

 private:
  int first_ = -1 - kWarpSize;  // Lane 0's segment.
  u32 before_ = 0;              // The tiles before that segment.
  u32 through_ = 0;             // The tiles from there to the end of this lane's segment.
  bool has_ended_ = false;
};

}  // namespace kiln::device
