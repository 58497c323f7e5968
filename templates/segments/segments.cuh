// Reads and searches a jagged tensor's offsets and lengths. The host never sees their values, so
// they are validated here, and bad ones are reported as faults.
#pragma once

#include "templates/common/lanes.cuh"
#include "templates/common/operands.cuh"
#include "templates/segments/arguments.h"

namespace kiln::device {

// Rows [start, start + span) lie within the values. The first `length` are the segment's, and the
// rest are a *hole*. A segment with invalid offsets or length is *bad*, and has length 0.
struct Segment {
  i64 start;
  i64 length;
  i64 span;
  bool bad;
};

KILN_RARE void report_bad_data(Fault* fault, FaultKind kind, i64 row, i64 value) {
  report_fault(fault, kind, row, value);
}

KILN_DEVICE i64 read(const Indices& indices, i64 i) {
  return indices.wide ? static_cast<const i64*>(indices.data)[i]
                      : static_cast<const i32*>(indices.data)[i];
}

KILN_DEVICE i64 clamped(const Segments& segments, i64 offset) {
  return min(max<i64>(offset, 0), segments.rows);
}

KILN_DEVICE bool are_bad_offsets(const Segments& segments, i64 start, i64 end) {
  return start < 0 || end < start || end > segments.rows;
}

// No row after bad offsets can be assigned to a segment, so theirs spans the rest of the values.
KILN_DEVICE Segment segment_at(const Segments& segments, int number, Fault* fault) {
  if (segments.offsets.data == nullptr) {
    const i64 length = segments.equal_length;
    return {number * length, length, length, false};
  }
  const i64 start = read(segments.offsets, number);
  const i64 end = read(segments.offsets, number + 1);
  const bool has_lengths = segments.lengths.data != nullptr;
  const i64 length = has_lengths ? read(segments.lengths, number) : 0;
  if (are_bad_offsets(segments, start, end)) {
    const i64 first = clamped(segments, start);
    report_bad_data(fault, FaultKind::kOffset, number, first != start ? start : end);
    return {first, 0, segments.rows - first, true};
  }
  const i64 span = end - start;
  if (length < 0 || length > span) {
    report_bad_data(fault, FaultKind::kLength, number, length);
    return {start, 0, span, true};
  }
  return {start, has_lengths ? length : span, span, false};
}

// A *margin* is the rows before the first segment, or those after the last. It is all hole.
KILN_DEVICE Segment margin(const Segments& segments, bool before) {
  if (segments.offsets.data == nullptr) return {};
  const i64 offset = read(segments.offsets, before ? 0 : segments.count);
  const i64 edge = clamped(segments, offset);
  const bool bad = edge != offset && segments.count > 0;
  return before ? Segment{0, 0, edge, bad} : Segment{edge, 0, segments.rows - edge, bad};
}

// The segment whose span holds `row`, or -1 or the count for a margin. Load latency dominates, so
// instead of a binary search it is 4-ary, or 32-ary if a whole warp calls it with `by_warp`.
KILN_DEVICE int segment_with(const Segments& segments, i64 row, bool by_warp) {
  constexpr int kThreadShift = 2;
  constexpr int kWarpShift = 5;
  if (segments.offsets.data == nullptr) return static_cast<int>(row / segments.equal_length);
  const u32 last = segments.count;
  u32 passed = 0;  // How many offsets are known to be at most `row`.
#pragma unroll 1
  for (u32 stride = last + 1;;) {
    stride = ((stride - 1) >> (by_warp ? kWarpShift : kThreadShift)) + 1;
    const auto passes = [&](int way) {
      const u32 probe = passed + (way + 1) * stride - 1;
      return read(segments.offsets, static_cast<int>(min(probe, last))) <= row && probe <= last;
    };
    int ways = 0;
    if (by_warp) {
      ways = count_bits(ballot(passes(lane_index())));
    } else {
#pragma unroll
      for (int way = 0; way < 1 << kThreadShift; ++way) ways += passes(way);
    }
    passed += ways * stride;
    if (stride == 1) return static_cast<int>(passed - 1);
  }
}

}  // namespace kiln::device
