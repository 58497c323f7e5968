// Warp shuffles of any type, and reductions and scans over lanes.
#pragma once

#include "templates/common/numeric.cuh"

namespace kiln::device {

KILN_DEVICE int lane_index() {
  return static_cast<int>(static_cast<u32>(thread_index()) % kWarpSize);
}
KILN_DEVICE int warp_index() {
  return static_cast<int>(static_cast<u32>(thread_index()) / kWarpSize);
}

template <class T, class Exchange>
KILN_DEVICE T exchange_words(T value, Exchange exchange) {
  auto bits = bit_cast<Bits<sizeof(T)>>(value);
#pragma unroll
  for (u32& word : bits.words) word = exchange(word);
  return bit_cast<T>(bits);
}

template <class T>
KILN_DEVICE T shuffle(T value, int source) {
  return exchange_words(value, [=](u32 word) { return shuffle_word(word, source); });
}

template <class T>
KILN_DEVICE T shuffle_xor(T value, int mask) {
  if constexpr (kSame<T, float>) {
    // The general form gives the same code, but a kernel has enough of these to slow its compiling.
    return float_from_bits(shuffle_word_xor(bits_of(value), mask));
  } else {
    return exchange_words(value, [=](u32 word) { return shuffle_word_xor(word, mask); });
  }
}

// Butterfly reduction over each aligned group of kLanes lanes. As `combine` commutes, every lane of
// a group gets the same bits.
template <int kLanes, class T, class Combine>
KILN_DEVICE T reduce_lanes(T value, Combine combine) {
#pragma unroll
  for (int mask = kLanes / 2; mask > 0; mask /= 2) value = combine(value, shuffle_xor(value, mask));
  return value;
}

// Inclusive prefix sum over the warp.
template <class T>
KILN_DEVICE T running_sum(T value) {
#pragma unroll
  for (int distance = 1; distance < kWarpSize; distance *= 2) {
    const T earlier = shuffle(value, lane_index() - distance);
    if (lane_index() >= distance) value += earlier;
  }
  return value;
}

template <int kLanes, class T>
KILN_DEVICE T sum_lanes(T value) {
  return reduce_lanes<kLanes>(value, [](T a, T b) { return a + b; });
}

}  // namespace kiln::device
