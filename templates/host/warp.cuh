// Emulates warp shuffles and votes.
#pragma once

#include "templates/host/kernel.cuh"

namespace kiln::device {

inline constexpr u32 kAllLanes = 0xffffffffU;

// As on a GPU, only the low five bits of a lane's number count.
KILN_DEVICE u32 shuffle_word(u32 word, int source) {
  return host::exchange(word)[source & (kWarpSize - 1)];
}

KILN_DEVICE u32 shuffle_word_xor(u32 word, int mask) {
  return shuffle_word(word, thread_index() ^ mask);
}

KILN_DEVICE u32 ballot(bool vote) {
  const bool* votes = host::exchange(vote);
  u32 mask = 0;
  for (int lane = 0; lane < kWarpSize; ++lane) mask |= u32{votes[lane]} << lane;
  return mask;
}

KILN_DEVICE void sync_warp() { host::exchange(true); }

}  // namespace kiln::device
