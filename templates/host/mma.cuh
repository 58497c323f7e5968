// Emulates mma.sync, ldmatrix and stmatrix.
#pragma once

#include "templates/host/math.cuh"
#include "templates/host/warp.cuh"

namespace kiln::device {
namespace host {

template <bool kTransposed>
[[gnu::noinline]] Bits<16> gather_blocks(const u16* const* rows) {
  const int row = thread_index() % kWarpSize / 4;
  const int column = thread_index() % 4 * 2;
  Bits<16> blocks;
  for (int block = 0; block < 4; ++block, rows += 8) {
    blocks.words[block] = kTransposed ? rows[column][row] | u32{rows[column + 1][row]} << 16
                                      : rows[row][column] | u32{rows[row][column + 1]} << 16;
  }
  return blocks;
}

struct LaneOperands {
  u32 a[4];
  u32 b[2];
};

template <class T>
[[gnu::noinline]] void multiply_lanes(float* sums, const LaneOperands* lanes) {
  const int row = thread_index() % kWarpSize / 4;
  const int column = thread_index() % 4 * 2;
  for (int i = 0; i < 4; ++i) {
    for (int pair = 0; pair < 8; ++pair) {
      const FloatPair a = unpack_pair<T>(lanes[4 * row + pair % 4].a[i / 2 + pair / 4 * 2]);
      const FloatPair b = unpack_pair<T>(lanes[4 * (column + i % 2) + pair % 4].b[pair / 4]);
      sums[i] += a.low * b.low + a.high * b.high;
    }
  }
}

}  // namespace host

template <bool kTransposed>
KILN_DEVICE Bits<16> ldmatrix(const void* shared_row) {
  host::require_aligned(shared_row, 16);
  const Bits<16> blocks =
      host::gather_blocks<kTransposed>(host::exchange(static_cast<const u16*>(shared_row)));
  sync_warp();  // On a GPU the lanes read at once, so none may run ahead and overwrite a row.
  return blocks;
}

inline constexpr bool kHasStmatrix = true;

[[gnu::noinline]] inline void stmatrix(void* shared_row, const Bits<16>& blocks) {
  host::require_aligned(shared_row, 16);
  u32* const* rows = host::exchange(static_cast<u32*>(shared_row));
  for (int block = 0; block < 4; ++block)
    rows[8 * block + thread_index() % kWarpSize / 4][thread_index() % 4] = blocks.words[block];
}

template <class T>
KILN_DEVICE void mma(float* sums, const Bits<16>& a, u32 b_left, u32 b_right) {
  host::multiply_lanes<T>(
      sums, host::exchange(host::LaneOperands{{a.words[0], a.words[1], a.words[2], a.words[3]},
                                              {b_left, b_right}}));
}

}  // namespace kiln::device
