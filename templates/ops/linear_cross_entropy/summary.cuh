// The partial softmax statistics that a GEMM epilogue stores for each row of each tile. They leave
// out the target's class.
#pragma once

#include "templates/ops/linear_cross_entropy/arguments.h"
#include "templates/softmax/row_summary.cuh"

namespace kiln::device {

// A tile's exponentials are relative to the target's logit if they can be, because that is the same
// for all tiles. Up to e^32 they leave range for a row's sum, and for its inverse times the input.
// fp16 has no such range, so it takes the tile's own largest logit, and stores 2^15 for that.
//
// The *anchor* is that largest logit, or anything else that gives the same reference.
template <class Element>
KILN_DEVICE float reference_of_tile(float anchor, float target_logit, float scale) {
  constexpr float kHeadroom = 32;
  return !kSame<Element, Half> && (anchor - target_logit) * scale <= kHeadroom ? target_logit
                                                                               : anchor;
}

template <class Element>
inline constexpr float kStoredOne = kSame<Element, Half> ? 0x1p15F : 1;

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

  // Only for filtering, top-k and the entropy: the largest logit. A forward call that filters has
  // its column in the tile too.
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
// classes, by rewrite(its first class, anchor_of(that class), its values).
template <class Element, class ThreadGroup, class AnchorOf, class Rewrite>
KILN_DEVICE void rewrite_entries(const LinearArguments& arguments, int row, AnchorOf anchor_of,
                                 Rewrite rewrite) {
  constexpr int kVector = kWidestAccess / sizeof(Element);
  constexpr int kStride = ThreadGroup::kSize * kVector;
  constexpr int kBatch = 4;
  using Vector = Pack<Element, kVector>;
  Element* entries = static_cast<Element*>(arguments.entries.data) + row * arguments.entries.stride;
  const int end = arguments.block_classes;
#pragma unroll 1
  for (int first = ThreadGroup::member() * kVector; first < end; first += kBatch * kStride) {
    // All the loads come first, since a store in place would hold up those after it.
    Vector stored[kBatch] = {};
    Floats<kBatch> anchors = {};
#pragma unroll
    for (int i = 0, column = first; i < kBatch; ++i, column += kStride) {
      if (column >= end) continue;
      stored[i] = Vector::load(entries + column);
      anchors[i] = anchor_of(arguments.first_class + column);
    }
#pragma unroll
    for (int i = 0, column = first; i < kBatch; ++i, column += kStride) {
      if (column >= end) continue;
      Vector::round(rewrite(arguments.first_class + column, anchors[i], stored[i].unpack()))
          .store(entries + column);
    }
  }
}

}  // namespace kiln::device
