// Emulates wgmma. The work is deferred to wgmma_wait(), where each thread computes its own
// accumulators.
#pragma once

#include "templates/host/math.cuh"
#include "templates/host/tma.cuh"
#include "templates/host/warp.cuh"

namespace kiln::device {

struct WgmmaDescriptor {
  const void* start;
  int box_bytes;

  KILN_DEVICE WgmmaDescriptor operator+(u32 bytes) const {
    return {static_cast<const char*>(start) + bytes, box_bytes};
  }
};

namespace host {

inline constexpr int kWgmmaK = 16;

template <class T, bool kTransposed>
KILN_DEVICE void read_row(WgmmaDescriptor operand, int row, float (&values)[kWgmmaK]) {
  constexpr int kLine = kLineBytes / sizeof(u16);
  const u16* first =
      static_cast<const u16*>(operand.start) +
      (kTransposed ? row / kLine * (operand.box_bytes / 2) + row % kLine : row * kLine);
  for (int k = 0; k < kWgmmaK; ++k)
    values[k] = unpack_pair<T>(*swizzled(first + (kTransposed ? k * kLine : k))).low;
}

// `rows` are the two rows of A that this thread has accumulators for.
template <class T, bool kBTransposed>
[[gnu::noinline]] void multiply_rows(float* sums, int count, const float (&rows)[2][kWgmmaK],
                                     WgmmaDescriptor b, bool adds) {
  const int thread = thread_index();
  for (int j = 0; j < count / 2; ++j) {
    float column[kWgmmaK];
    read_row<T, kBTransposed>(b, j / 2 * 8 + thread % 4 * 2 + j % 2, column);
    for (int half = 0; half < 2; ++half) {
      float part = 0;
      for (int k = 0; k < kWgmmaK; ++k) part += rows[half][k] * column[k];
      float& sum = sums[j / 2 * 4 + half * 2 + j % 2];
      sum = adds ? sum + part : part;
    }
  }
}

template <class T, bool kATransposed, bool kBTransposed>
[[gnu::noinline]] void multiply_shared(float* sums, int count, WgmmaDescriptor a, WgmmaDescriptor b,
                                       bool adds) {
  const int thread = thread_index() % (4 * kWarpSize);
  float rows[2][kWgmmaK];
  for (int half = 0; half < 2; ++half) {
    read_row<T, kATransposed>(a, thread / kWarpSize * 16 + thread % kWarpSize / 4 + 8 * half,
                              rows[half]);
  }
  multiply_rows<T, kBTransposed>(sums, count, rows, b, adds);
}

// A from registers: one lane's words, and those of the four lanes that share its rows.
struct HeldWords {
  u32 words[4];
};

struct HeldRows {
  HeldWords lanes[4];
};

template <class T, bool kBTransposed>
[[gnu::noinline]] void warp_gemm_rs(float* sums, int count, const HeldRows& a, WgmmaDescriptor b) {
  float rows[2][kWgmmaK];
  for (int i = 0; i < 16; ++i) {
    const FloatPair pair = unpack_pair<T>(a.lanes[i / 4].words[i % 4]);
    float* const place = &rows[i % 2][i % 4 / 2 * 8 + i / 4 * 2];
    place[0] = pair.low;
    place[1] = pair.high;
  }
  multiply_rows<T, kBTransposed>(sums, count, rows, b, /*adds=*/true);
}

}  // namespace host

template <int kRegisters>
KILN_DEVICE void setmaxnreg_dec() {}

template <int kRegisters>
KILN_DEVICE void setmaxnreg_inc() {}

KILN_DEVICE void wgmma_fence() { sync_warp(); }
KILN_DEVICE void wgmma_commit() { host::commit(host::Queue::kGemms); }

template <int kPending>
KILN_DEVICE void wgmma_wait() {
  host::complete(host::Queue::kGemms, kPending);
  sync_warp();  // On a GPU a warp's wgmmas end together, so one lane may signal for all.
}

template <int kCount>
KILN_DEVICE void wgmma_fence_accumulators(float (& /*sums*/)[kCount]) {}

template <class T, bool kATransposed, bool kBTransposed, int kCount>
KILN_DEVICE void wgmma(float (&sums)[kCount], WgmmaDescriptor a, WgmmaDescriptor b, bool adds) {
  host::defer(host::Queue::kGemms, [=, sums = &sums[0]] {
    host::multiply_shared<T, kATransposed, kBTransposed>(sums, kCount, a, b, adds);
  });
}

template <class T, bool kBTransposed, int kCount>
KILN_DEVICE void wgmma(float (&sums)[kCount], const Bits<16>& a, WgmmaDescriptor b) {
  const host::HeldWords* quad =
      host::exchange(host::HeldWords{{a.words[0], a.words[1], a.words[2], a.words[3]}}) +
      thread_index() % kWarpSize / 4 * 4;
  const host::HeldRows rows = {{quad[0], quad[1], quad[2], quad[3]}};
  host::defer(host::Queue::kGemms,
              [=, sums = &sums[0]] { host::warp_gemm_rs<T, kBTransposed>(sums, kCount, rows, b); });
}

}  // namespace kiln::device
