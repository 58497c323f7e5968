// mma.sync, ldmatrix and stmatrix on 16-bit floats. All 32 lanes must make the same call.
//
// Their registers hold 8 x 8 blocks: lane l has row l / 4 of a block, at columns 2 * (l % 4) and
// the next.
#pragma once

#include "templates/device/memory.cuh"

namespace kiln::device {

// Loads four blocks. Word i of the result is block i, whose rows are at the addresses that lanes 8
// * i to 8 * i + 7 pass.
template <bool kTransposed>
KILN_DEVICE Bits<16> ldmatrix(const void* shared_row) {
  Bits<16> blocks;
#define KILN_LDMATRIX(form)                                                               \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" form ".shared.b16 {%0, %1, %2, %3}, [%4];" \
               : "=r"(blocks.words[0]), "=r"(blocks.words[1]), "=r"(blocks.words[2]),     \
                 "=r"(blocks.words[3])                                                    \
               : "r"(shared_address(shared_row))                                          \
               : "memory")
  if constexpr (kTransposed) {
    KILN_LDMATRIX(".trans");
  } else {
    KILN_LDMATRIX("");
  }
#undef KILN_LDMATRIX
  return blocks;
}

// The reverse, on sm_90 and later.
#if __CUDA_ARCH__ >= 900
inline constexpr bool kHasStmatrix = true;
#else
inline constexpr bool kHasStmatrix = false;
#endif

KILN_DEVICE void stmatrix(void* shared_row, const Bits<16>& blocks) {
#if __CUDA_ARCH__ >= 900
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(
                   shared_address(shared_row)),
               "r"(blocks.words[0]), "r"(blocks.words[1]), "r"(blocks.words[2]),
               "r"(blocks.words[3])
               : "memory");
#endif
}

// m16n8k16: acc += A * B^T. The four accumulators are two of the upper block, then two of the
// lower. A is 16 x 16, with its blocks in column-major order. B is 8 x 16 (N x K).
template <class T>
KILN_DEVICE void mma(float* acc, const Bits<16>& a, u32 b_left, u32 b_right) {
#define KILN_MMA(type)                                                                   \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                             \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"             \
      : "+f"(acc[0]), "+f"(acc[1]), "+f"(acc[2]), "+f"(acc[3])                           \
      : "r"(a.words[0]), "r"(a.words[1]), "r"(a.words[2]), "r"(a.words[3]), "r"(b_left), \
        "r"(b_right))
  if constexpr (kSame<T, BFloat16>) {
    KILN_MMA("bf16");
  } else {
    static_assert(kSame<T, Half>);
    KILN_MMA("f16");
  }
#undef KILN_MMA
}

}  // namespace kiln::device
