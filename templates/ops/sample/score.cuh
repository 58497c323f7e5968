// A class's Gumbel noise, from a counter-based generator, and the best score of several.
#pragma once

#include "templates/common/lanes.cuh"
#include "templates/expression/functions.cuh"
#include "templates/ops/sample/arguments.h"
#include "templates/softmax/ranking.cuh"

namespace kiln::device {

// MurmurHash3's finaliser, with half of the key mixed in before each round. Its last shift is left
// out, as it does not change the high bits.
KILN_DEVICE u32 random_word(const RowSettings& settings, u32 class_number) {
  u32 x = class_number * 0x9e3779b9U + settings.key[0];
  x = (x ^ x >> 16) * 0x85ebca6bU;
  return (x ^ x >> 13 ^ settings.key[1]) * 0xc2b2ae35U;
}

// The noise is -ln(-log2(1 - u)) for a uniform u, which is Gumbel's but for a constant. The winners
// have a tiny u, which 1 - u would lose, so there the inner logarithm is a series.
KILN_DEVICE float score_of(const RowSettings& settings, float z, int class_number) {
  const float u = multiply_add(static_cast<float>(random_word(settings, class_number)),
                               0x1.fffffep-33F, 0x1p-33F);
  const float series = u * multiply_add(u, kLog2E / 2, kLog2E);
  const float exponential = u < 0x1p-8F ? series : -fast_log2(1 - u);
  return multiply_add(fast_log2(exponential), settings.noise_factor, z * settings.logit_factor);
}

// Greedy rows have the probabilities of a temperature of 1.
KILN_DEVICE float inverse_temperature(const RowSettings& settings) {
  return settings.temperature == 0 ? 1 : 1 / settings.temperature;
}

// The best score so far, with ties to the lowest column, and the largest logit.
struct Leader {
  Ranked score;
  float logit = -infinity();
  float max = -infinity();

  KILN_DEVICE void offer(Ranked other_score, float other_logit) {
    logit = score < other_score ? other_logit : logit;
    score = device::max(score, other_score);
  }

  template <int kLanes>
  KILN_DEVICE void merge_lanes() {
    *this = reduce_lanes<kLanes>(*this, [](Leader a, const Leader& b) {
      a.offer(b.score, b.logit);
      a.max = maximum(a.max, b.max);
      return a;
    });
  }
};

}  // namespace kiln::device
