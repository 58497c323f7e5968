// Load balancing: cuts segments into chunks of bounded size with no prior pass over the offsets, so
// the grid depends only on the tensor's sizes. The packed rows are divided into equal *tiles*.
//
//   short   One chunk, found by the segment's number.
//   medium  One chunk, taken by the first tile that starts in it, in the first launch. If it
//           started late, the rest of the GPU would wait for it.
//   long    A chunk for each tile that starts in it, found by searching the offsets for the tile's
//           first row. The rows before the first such tile join that tile's chunk.
#pragma once

#include "templates/ops/jagged_evaluate/cursor.cuh"

namespace kiln::device {

template <class Spec>
class Chunks {
 public:
  KILN_DEVICE Chunks(const Walk& walk, const Operand* operands)
      : walk_(walk), schedule_(walk.schedule), operands_(operands) {}

  // A slot's chunk, which may be empty. The search may use the whole warp, so all of a thread group
  // must call this together, except with Scope::kBatch.
  KILN_DEVICE Chunk at(u32 slot) const {
    if constexpr (Spec::kScope == Scope::kRow) {
      return row(slot);
    } else {
      const bool is_tile = slot >= schedule_.short_slots;
      const u32 tile = slot - schedule_.short_slots;
      if (is_tile && tile >= schedule_.tiles) return {};
      const i64 edge = i64{tile} << schedule_.tile_shift;
      const int number = is_tile ? find(edge) : static_cast<int>(slot - 1);
      const Segment segment = checked(number);
      const bool is_short = segment.span <= i64{1} << schedule_.short_shift;
      if (is_tile) {
        const i64 position = edge - segment.start;
        if (segment.span > i64{1} << schedule_.whole_shift) return part(number, segment, position);
        if (is_short || schedule_.phase != Phase::kPartial || position >> schedule_.tile_shift != 0)
          return {};
      } else if (!is_short) {
        // This slot writes a bad segment's NaN result, however long the segment is.
        return {.segment = segment, .number = number, .opens = segment.bad};
      }
      return {segment,
              number,
              0,
              static_cast<int>(segment.length),
              static_cast<int>(segment.span),
              has_result(number, segment),
              true,
              false};
    }
  }

  // Whether the segment of a short slot has no rows and is not bad.
  KILN_DEVICE bool is_empty(u32 slot) const {
    const Segment segment = checked(static_cast<int>(slot - 1));
    return segment.span == 0 && !segment.bad;
  }

  // A long segment's partial results are those of count_tiles() tiles from first_tile() on.
  KILN_DEVICE i64 first_tile(const Segment& segment) const {
    return ((segment.start - 1) >> schedule_.partial_shift) + 1;
  }
  KILN_DEVICE i64 count_tiles(const Segment& segment) const {
    const i64 last = (segment.start + segment.length - 1) >> schedule_.partial_shift;
    return max<i64>(last - first_tile(segment), 0) + 1;
  }

 private:
  KILN_DEVICE int find(i64 row) const {
    const bool fills_warps = 1 << (schedule_.column_shift + schedule_.step_shift) >= kWarpSize;
    return segment_with(walk_.segments, row, Spec::kScope != Scope::kBatch && fills_warps);
  }

  KILN_DEVICE bool is_margin(int number) const {
    return static_cast<u32>(number) >= static_cast<u32>(walk_.segments.count);
  }

  KILN_DEVICE bool has_result(int number, const Segment& segment) const {
    return !is_margin(number) && !segment.bad;
  }

  // A segment is bad too if it does not fit the other operands.
  KILN_DEVICE Segment checked(int number) const {
    if (is_margin(number)) {
      Segment hole = margin(walk_.segments, number < 0);
      hole.bad &= Spec::kScope == Scope::kRow;  // Otherwise it has no result to spoil.
      return hole;
    }
    const Segment segment = segment_at(walk_.segments, number, walk_.fault);
    if (segment.bad) return segment;
    if (segment.length <= walk_.longest && fits(typename Spec::Others{}, number, segment.length))
      return segment;
    report_bad_data(walk_.fault, FaultKind::kLength, number, segment.length);
    return {segment.start, 0, segment.span, true};
  }

  template <class... Others>
  KILN_DEVICE bool fits(List<Others...> /*others*/, int number, i64 length) const {
    [[maybe_unused]] const auto agrees = [&](const Operand& operand) {
      const Segment other = segment_at(operand.segments, number, walk_.fault);
      return !other.bad && (walk_.pads || other.length == length);
    };
    return (agrees(operands_[Others::kNumber]) && ...);
  }

  // A long segment's chunk, for the tile that starts at position `edge` of the segment.
  KILN_DEVICE Chunk part(int number, const Segment& segment, i64 edge) const {
    const i64 size = i64{1} << schedule_.tile_shift;
    const bool opens = edge < size;
    const i64 position = opens ? 0 : edge;
    const auto rows_until = [&](i64 end) {
      return static_cast<int>(max<i64>(min(end, edge + size) - position, 0));
    };
    const int steps = rows_until(segment.length);
    const bool counts = has_result(number, segment) && (opens || steps > 0);
    return {segment, number, position, steps, rows_until(segment.span), counts, opens, true};
  }

  // With Scope::kRow a chunk is one row, and its steps go along a regular axis.
  KILN_DEVICE Chunk row(i64 nth) const {
    if (nth < walk_.segments.count) checked(static_cast<int>(nth));  // No search may reach it.
    if (nth >= walk_.segments.rows) return {};
    const int number = find(nth);
    const Segment segment = checked(number);
    const i64 position = nth - segment.start;
    const int steps = schedule_.row_steps;
    // With offsets out of order, the search can find the wrong segment.
    if (position < 0 || position >= segment.span)
      return {.segment = {.start = nth, .bad = true}, .extent = steps, .opens = true};
    const bool counts = position < segment.length;
    return {segment, number, position, counts ? steps : 0, steps, counts, true, false};
  }

  const Walk& walk_;
  const Schedule& schedule_;
  const Operand* operands_;
};

}  // namespace kiln::device
