// What a pass needs to know of each query, beside its vectors.
#pragma once

#include "templates/ops/jagged_attention/dropout.cuh"
#include "templates/segments/tile_view.cuh"

namespace kiln::device {

struct RowStats {
  float top;
  float log2_sum;
  float delta;
  u32 dropout_word;

  // `row` counts through the packed queries, which end at `end_row`.
  template <class Spec>
  KILN_DEVICE static RowStats of(const AttentionArguments& arguments, int row, int end_row,
                                 int head) {
    RowStats facts = {};
    if constexpr (Spec::kDropout) facts.dropout_word = device::dropout_word(arguments, row, head);
    if (Spec::kIsForward || !Spec::kSoftmax || row >= end_row) return facts;
    facts.top = *address_in<float>(arguments.statistics, {0, row, 0, head});
    facts.log2_sum = *address_in<float>(arguments.statistics, {1, row, 0, head});
    facts.delta = arguments.deltas[i64{row} * arguments.query_heads + head];
    return facts;
  }
};

// Those of a step's queries, in shared memory. A thread reads neighbours in pairs.
template <int kCount>
struct alignas(kWidestAccess) StagedRowStats {
  float tops[kCount];
  float log2_sums[kCount];
  float deltas[kCount];
  u32 dropout_words[kCount];

  KILN_DEVICE RowStats get(int i) const {
    return {tops[i], log2_sums[i], deltas[i], dropout_words[i]};
  }

  KILN_DEVICE void set(int i, const RowStats& facts) {
    tops[i] = facts.top;
    log2_sums[i] = facts.log2_sum;
    deltas[i] = facts.delta;
    dropout_words[i] = facts.dropout_word;
  }
};

static_assert(sizeof(StagedRowStats<4>) == 4 * kQueryFactBytes);

}  // namespace kiln::device
