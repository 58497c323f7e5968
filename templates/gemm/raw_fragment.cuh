// A warp's accumulators in memory, in the order of its registers: the cheapest layout for sums that
// another warp is to pick up. Each lane has one of every 32 vectors.
#pragma once

#include "templates/gemm/fragment.cuh"

namespace kiln::device {

// The first kColumns of a fragment. A whole warp calls each method.
template <int kColumns>
struct RawFragment {
  static constexpr int kVectors = kColumns / 8;

  // Only the columns before `end`, which is a multiple of 8.
  KILN_DEVICE void store(const Fragment<kColumns>& fragment, int end = kColumns) {
#pragma unroll
    for (int i = 0; i < kVectors; ++i) {
      const auto vector = Floats<4>::generate([&](int k) { return fragment.sums[4 * i + k]; });
      if (8 * i < end) vectors[i][lane_index()] = Pack<float, 4>::round(vector);
    }
  }

  KILN_DEVICE void add_to(Fragment<kColumns>& fragment, int end = kColumns) const {
#pragma unroll
    for (int i = 0; i < kVectors; ++i) {
      const auto vector = 8 * i < end ? vectors[i][lane_index()] : Pack<float, 4>{};
#pragma unroll
      for (int k = 0; k < 4; ++k) fragment.sums[4 * i + k] += vector.unpack()[k];
    }
  }

  Pack<float, 4> vectors[kVectors][kWarpSize];
};

}  // namespace kiln::device
