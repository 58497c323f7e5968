// Warp shuffles and votes. All 32 lanes must make the same call.
#pragma once

#include "templates/device/kernel.cuh"

namespace kiln::device {

inline constexpr u32 kAllLanes = 0xffffffffU;

// The word that lane `source` passed.
KILN_DEVICE u32 shuffle_word(u32 word, int source) { return __shfl_sync(kAllLanes, word, source); }

// The word that lane `this lane ^ mask` passed.
KILN_DEVICE u32 shuffle_word_xor(u32 word, int mask) {
  return __shfl_xor_sync(kAllLanes, word, mask);
}

// Bit i is lane i's vote.
KILN_DEVICE u32 ballot(bool vote) { return __ballot_sync(kAllLanes, vote); }

// Orders the lanes' memory accesses, which shuffles and votes do not.
KILN_DEVICE void sync_warp() { __syncwarp(); }

}  // namespace kiln::device
