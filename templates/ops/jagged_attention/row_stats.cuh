// The scalars that a pass needs for each query. Its softmax weights are
//
//   exp2((score - shift) * to_log2 - offset)
//
// The shift is 0 unless the query's scores are huge, so a weight mostly costs one FMA. For huge
// ones it is the largest score, which then cancels exactly: the rounding error of an offset could
// overflow the weight.
//
// With no score_mod to see them (Spec::kRawScores), scores stay as the GEMM gives them, and a
// positive scale is folded into to_log2.
#pragma once

#include "templates/ops/jagged_attention/dropout.cuh"
#include "templates/segments/tile_view.cuh"

namespace kiln::device {

template <class Spec>
KILN_DEVICE float to_log2(const AttentionArguments& arguments) {
  return Spec::kRawScores ? arguments.to_log2 : kLog2E;
}

// The exponent of a sink's weight, before the offset. It is finite, so that it can cancel.
KILN_DEVICE float sink_exponent(float sink, float shift, float to_log2) {
  return minimum(multiply_add(shift, -to_log2, sink * kLog2E), kLargestFloat);
}

struct RowStats {
  float shift;
  float offset;
  float delta;  // See deltas.cuh.
  u32 dropout_word;

  // `row` indexes the packed queries. From `end_row` on, nothing is loaded.
  template <class Spec>
  KILN_DEVICE static RowStats of(const AttentionArguments& arguments, int row, int end_row,
                                 int head) {
    RowStats row_stats = {};
    if constexpr (Spec::kDropout)
      row_stats.dropout_word = device::dropout_word(arguments, row, head);
    if (!Spec::kSoftmax || row >= end_row) return row_stats;
    row_stats.shift = *address_in<float>(arguments.statistics, {0, row, 0, head});
    row_stats.offset = *address_in<float>(arguments.statistics, {1, row, 0, head});
    row_stats.delta = arguments.deltas[i64{row} * arguments.query_heads + head];
    return row_stats;
  }
};

// The row stats of a step's queries, in shared memory for a keys pass. Each is an array of its own,
// since a thread reads adjacent queries in pairs.
template <int kCount>
struct alignas(kWidestAccess) StagedRowStats {
  float shifts[kCount];
  float offsets[kCount];
  float deltas[kCount];
  u32 dropout_words[kCount];

  KILN_DEVICE RowStats get(int i) const {
    return {shifts[i], offsets[i], deltas[i], dropout_words[i]};
  }

  KILN_DEVICE void set(int i, const RowStats& row_stats) {
    shifts[i] = row_stats.shift;
    offsets[i] = row_stats.offset;
    deltas[i] = row_stats.delta;
    dropout_words[i] = row_stats.dropout_word;
  }

  // A whole warp calls this, and then barrier_arrive_after_copies().
  template <class Spec>
  KILN_DEVICE void start_load(const AttentionArguments& arguments, const TileView& queries) {
    const int head = queries.corner.head;
#pragma unroll 1
    for (int i = lane_index(); i < kCount; i += kWarpSize) {
      const bool exists = queries.corner.row + i < queries.end_row;
      const int row = exists ? queries.corner.row + i : 0;
      if constexpr (Spec::kDropout) dropout_words[i] = dropout_word(arguments, row, head);
      if constexpr (Spec::kSoftmax) {
        const float* const shift = address_in<float>(arguments.statistics, {0, row, 0, head});
        copy_float_async(&shifts[i], shift, exists);
        copy_float_async(&offsets[i], shift + arguments.statistics.columns.stride, exists);
        copy_float_async(&deltas[i], arguments.deltas + i64{row} * arguments.query_heads + head,
                         exists);
      }
    }
  }
};

static_assert(sizeof(StagedRowStats<4>) == 4 * kRowStatsBytes);

}  // namespace kiln::device
