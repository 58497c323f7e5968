// The scalars that a pass needs for each query: the softmax's saved max and sum, the backward
// pass's delta, and dropout's random word.
#pragma once

#include "templates/ops/jagged_attention/dropout.cuh"
#include "templates/segments/tile_view.cuh"

namespace kiln::device {

struct RowStats {
  float row_max;
  float log2_sum;
  float delta;
  u32 dropout_word;

  // `row` indexes the packed queries. From `end_row` on, nothing is loaded.
  template <class Spec>
  KILN_DEVICE static RowStats of(const AttentionArguments& arguments, int row, int end_row,
                                 int head) {
    RowStats row_stats = {};
    if constexpr (Spec::kDropout)
      row_stats.dropout_word = device::dropout_word(arguments, row, head);
    if (Spec::kIsForward || !Spec::kSoftmax || row >= end_row) return row_stats;
    row_stats.row_max = *address_in<float>(arguments.statistics, {0, row, 0, head});
    row_stats.log2_sum = *address_in<float>(arguments.statistics, {1, row, 0, head});
    row_stats.delta = arguments.deltas[i64{row} * arguments.query_heads + head];
    return row_stats;
  }
};

// The row stats of a step's queries, in shared memory for the keys pass. Each is an array of its
// own, since a thread reads adjacent queries in pairs.
template <int kCount>
struct alignas(kWidestAccess) StagedRowStats {
  float row_maxes[kCount];
  float log2_sums[kCount];
  float deltas[kCount];
  u32 dropout_words[kCount];

  KILN_DEVICE RowStats get(int i) const {
    return {row_maxes[i], log2_sums[i], deltas[i], dropout_words[i]};
  }

  KILN_DEVICE void set(int i, const RowStats& row_stats) {
    row_maxes[i] = row_stats.row_max;
    log2_sums[i] = row_stats.log2_sum;
    deltas[i] = row_stats.delta;
    dropout_words[i] = row_stats.dropout_word;
  }
};

static_assert(sizeof(StagedRowStats<4>) == 4 * kRowStatsBytes);

}  // namespace kiln::device
