// A warp's matrix instructions on 16-bit floats. All 32 lanes must make the same call.
//
// They work on 8 x 8 blocks. Lane l holds row l / 4 of a block, at columns 2 * (l % 4) and the
// next.
#pragma once

#include "templates/device/memory.cuh"

namespace kiln::device {

// Word i of the result is block i, whose rows are at the addresses of lanes 8 * i to 8 * i + 7.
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

// Adds A * transposed B to 16 x 8 sums, the upper block first. A is 16 x 16, with its blocks down
// the left and then down the right. B is 8 x 16.
template <class T>
KILN_DEVICE void mma(float* sums, const Bits<16>& a, u32 b_left, u32 b_right) {
#define KILN_MULTIPLY(type)                                                              \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                             \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"             \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                       \
      : "r"(a.words[0]), "r"(a.words[1]), "r"(a.words[2]), "r"(a.words[3]), "r"(b_left), \
        "r"(b_right))
  if constexpr (kSame<T, BFloat16>) {
    KILN_MULTIPLY("bf16");
  } else {
    static_assert(kSame<T, Half>);
    KILN_MULTIPLY("f16");
  }
#undef KILN_MULTIPLY
}

}  // namespace kiln::device
