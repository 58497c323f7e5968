// The partial softmax statistics that a GEMM epilogue stores for each row of each tile. They leave
// out the target's class.
#pragma once

#include "templates/ops/linear_cross_entropy/arguments.h"
#include "templates/softmax/row_summary.cuh"

namespace kiln::device {

// Where the summary of one row of one tile lies in memory.
class StoredSummary {
 public:
  KILN_DEVICE StoredSummary(const LinearArguments& arguments, int tile, int row)
      : stride_(arguments.packed_input.rows),
        words_(arguments.summary_words),
        first_(arguments.summaries + i64{tile} * words_ * stride_ + row) {}

  template <class Spec>
  KILN_DEVICE void store(RowSummary<Spec> summary) const {
    int next = 0;
    summary.for_each_word([&](float& value) { word(next++) = value; });
  }

  // `part` is a RowSummary, or the OnlineSoftmax that one starts with.
  template <class Part>
  KILN_DEVICE void load_into(Part& part) const {
    int next = 0;
    part.for_each_word([&](float& value) { value = word(next++); });
  }

  template <class Spec>
  KILN_DEVICE RowSummary<Spec> load(float scale) const {
    RowSummary<Spec> summary{decltype(summary.sums)(scale), 0};
    load_into(summary);
    return summary;
  }

  // The logit that the tile's exponentials are relative to, and their sum.
  KILN_DEVICE float& reference() const { return word(0); }
  KILN_DEVICE float& sum() const { return word(1); }

  // Only for LogitMoments. They follow the RowSummary.
  template <class Spec>
  KILN_DEVICE float& logit_sum() const {
    return word(words_of<Spec>());
  }
  template <class Spec>
  KILN_DEVICE float& squares() const {
    return word(words_of<Spec>() + (Spec::kMeanLogit ? 1 : 0));
  }

  // Only for filtering: the largest logit, and in a forward call its column in the tile.
  KILN_DEVICE float& peak() const { return word(words_ - 1); }
  KILN_DEVICE float& peak_offset() const { return word(words_ - 2); }

 private:
  template <class Spec>
  KILN_DEVICE static int words_of() {
    int count = 0;
    RowSummary<Spec> any{decltype(any.sums)(1), 0};
    any.for_each_word([&](float& /*value*/) { ++count; });
    return count;
  }

  KILN_DEVICE float& word(int number) const { return first_[i64{number} * stride_]; }

  int stride_;
  int words_;
  float* first_;
};

// A thread group replaces each vector of a row's stored exponentials, in the launch's block of
// classes, by rewrite(its first column, its tile's reference, its values).
template <class Element, class ThreadGroup, class Rewrite>
KILN_DEVICE void rewrite_entries(const LinearArguments& arguments, int row, Rewrite rewrite) {
  constexpr int kVector = kWidestAccess / sizeof(Element);
  Element* entries = static_cast<Element*>(arguments.entries.data) + row * arguments.entries.stride;
#pragma unroll 4
  for (int first = ThreadGroup::member() * kVector; first < arguments.block_classes;
       first += ThreadGroup::kSize * kVector) {
    const int tile = (arguments.first_class + first) / arguments.tile_columns;
    const Floats<kVector> powers = Pack<Element, kVector>::load(entries + first).unpack();
    Pack<Element, kVector>::round(
        rewrite(first, StoredSummary(arguments, tile, row).reference(), powers))
        .store(entries + first);
  }
}

}  // namespace kiln::device
