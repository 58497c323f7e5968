// What is known of a row from some of its classes, with the target's left out.
#pragma once

#include "templates/linear_cross_entropy/arguments.h"
#include "templates/rowwise/cross_entropy/row_summary.cuh"

namespace kiln::device {

// Where the summary of one row of one tile lies in memory.
template <class Spec>
class StoredSummary {
 public:
  using Summary = RowSummary<Spec>;

  KILN_DEVICE StoredSummary(const LinearArguments& arguments, int tile, int row)
      : stride_(arguments.packed_input.rows),
        first_(arguments.summaries + i64{tile} * Spec::kSummaryWords * stride_ + row) {}

  KILN_DEVICE void store(Summary summary) const {
    for_each_word(summary, [](float& word, float& place) { place = word; });
  }

  KILN_DEVICE Summary load(float scale) const {
    Summary summary{decltype(Summary::sums)(scale), 0};
    for_each_word(summary, [](float& word, float& place) { word = place; });
    return summary;
  }

  // The logit that the tile's exponentials are relative to.
  KILN_DEVICE float reference() const { return *first_; }

 private:
  template <class Move>
  KILN_DEVICE void for_each_word(Summary& summary, Move move) const {
    i64 offset = 0;
    const auto visit = [&](float& word) {
      move(word, first_[offset]);
      offset += stride_;
    };
    summary.sums.for_each_word(visit);
    if constexpr (Spec::kArgmax) {
      auto halves = __builtin_bit_cast(FloatPair, summary.best);
      visit(halves.low);
      visit(halves.high);
      summary.best = __builtin_bit_cast(Ranked, halves);
    }
    if constexpr (Spec::kRank) {
      float bits = float_from_bits(summary.above_target);
      visit(bits);
      summary.above_target = static_cast<int>(bits_of(bits));
    }
  }

  int stride_;
  float* first_;
};

}  // namespace kiln::device
