// What a norm needs to know of some of a row's elements, merged between threads.
#pragma once

#include "templates/common/lanes.cuh"
#include "templates/common/pack.cuh"
#include "templates/elementary_primitives.cuh"

namespace kiln::device {

// Pairwise, so that the sum of equal elements is exact.
template <int kCount>
KILN_DEVICE float tree_sum(const Floats<kCount>& values) {
  if constexpr (kCount == 1) {
    return values[0];
  } else {
    return tree_sum(
        Floats<kCount / 2>::generate([&](int i) { return values[i] + values[i + kCount / 2]; }));
  }
}

// The mean, and the sum of squares about it, by Chan's formula. Unless kCentred, the mean is 0.
template <bool kCentred>
struct Moments {
  float count = 0;
  float mean = 0;
  float squares = 0;

  template <int kCount>
  KILN_DEVICE void add(const Floats<kCount>& values) {
    Moments part = {kCount, kCentred ? tree_sum(values) / kCount : 0};
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const float deviation = kCentred ? values[i] - part.mean : values[i];
      part.squares = multiply_add(deviation, deviation, part.squares);
    }
    merge(part);
  }

  // Both lanes of a pair merge in the same order, and so get the same bits.
  template <int kLanes>
  KILN_DEVICE void merge_lanes() {
    if constexpr (kCentred) {
#pragma unroll
      for (int mask = kLanes / 2; mask > 0; mask /= 2) {
        const Moments own = *this;
        const Moments other = {shuffle_xor(count, mask), shuffle_xor(mean, mask),
                               shuffle_xor(squares, mask)};
        const bool is_first = (lane_index() & mask) == 0;
        *this = is_first ? own : other;
        merge(is_first ? other : own);
      }
    } else {
      squares = sum_lanes<kLanes>(squares);
    }
  }

 private:
  KILN_DEVICE void merge(const Moments other) {
    squares += other.squares;
    if constexpr (kCentred) {
      const float total = count + other.count;
      const float share = count == 0 ? 1 : other.count * fast_reciprocal(total);
      const float gap = other.mean - mean;
      mean = multiply_add(gap, share, mean);
      squares = multiply_add(gap * (count * share), gap, squares);
      count = total;
    }
  }
};

}  // namespace kiln::device
