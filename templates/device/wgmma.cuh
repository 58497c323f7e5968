// wgmma: asynchronous matrix multiply-accumulate by a warpgroup of four warps, on sm_90a only. All
// of its threads must make the same calls.
#pragma once

#include "templates/common/matrix.h"
#include "templates/device/memory.cuh"
#include "templates/device/warp.cuh"

namespace kiln::device {

// A wgmma matrix descriptor: 16 of K of an operand, in swizzled boxes as tma_load() leaves them. If
// the operand is K-major, each line runs along K. If it is transposed (MN-major), there is a line
// for each k, and the next 64 of M or N are `box_bytes` further on.
class WgmmaDescriptor {
 public:
  // Call it on whole warps. The shuffle proves to the compiler that the descriptor is warp-uniform,
  // as the instruction needs.
  KILN_DEVICE WgmmaDescriptor(const void* start, int box_bytes)
      : low_(shuffle_word((box_bytes / 16) << 16 | (shared_address(start) & 0x3ffff) / 16, 0)) {}

  // The operand that starts `bytes` further on.
  KILN_DEVICE WgmmaDescriptor operator+(u32 bytes) const {
    WgmmaDescriptor moved = *this;
    moved.low_ += bytes / 16;
    return moved;
  }

  KILN_DEVICE u64 descriptor() const {
    constexpr u64 kSwizzle128 = 1;
    constexpr u64 kEightLines = 8 * kLineBytes / 16;
    return kSwizzle128 << 62 | kEightLines << 32 | low_;
  }

 private:
  u32 low_;
};

// setmaxnreg. Each warpgroup of a warp-specialised kernel calls one of these first, to move
// registers from the producer to the consumers.
template <int kRegisters>
KILN_DEVICE void setmaxnreg_dec() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

template <int kRegisters>
KILN_DEVICE void setmaxnreg_inc() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

// Each group of wgmmas goes between a fence and a commit.
KILN_DEVICE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
KILN_DEVICE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

// Waits for all but the newest kPending groups.
template <int kPending>
KILN_DEVICE void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

// A compiler fence on the accumulators. Call it between wgmma_wait() and reading them: the compiler
// does not know that wgmma writes them asynchronously.
template <int kCount>
KILN_DEVICE void wgmma_fence_accumulators(float (&acc)[kCount]) {
#pragma unroll
  for (float& value : acc) asm volatile("" : "+f"(value)::"memory");
}

// The instruction names each register, and inline assembly has no loops.
// clang-format off
#define KILN_REGISTERS_32 \
  "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, " \
  "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define KILN_REGISTERS_40 KILN_REGISTERS_32 ", %32, %33, %34, %35, %36, %37, %38, %39"
#define KILN_REGISTERS_48 KILN_REGISTERS_40 ", %40, %41, %42, %43, %44, %45, %46, %47"
#define KILN_REGISTERS_64 KILN_REGISTERS_48 ", " \
  "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define KILN_REGISTERS_96 KILN_REGISTERS_64 ", " \
  "%64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, " \
  "%80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95"
#define KILN_REGISTERS_128 KILN_REGISTERS_96 ", " \
  "%96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111, " \
  "%112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"
#define KILN_ACC_4(i) "+f"(acc[i]), "+f"(acc[(i) + 1]), "+f"(acc[(i) + 2]), "+f"(acc[(i) + 3])
#define KILN_ACC_16(i) KILN_ACC_4(i), KILN_ACC_4((i) + 4), KILN_ACC_4((i) + 8), KILN_ACC_4((i) + 12)
#define KILN_ACC_32 KILN_ACC_16(0), KILN_ACC_16(16)
#define KILN_ACC_40 KILN_ACC_32, KILN_ACC_4(32), KILN_ACC_4(36)
#define KILN_ACC_48 KILN_ACC_32, KILN_ACC_16(32)
#define KILN_ACC_64 KILN_ACC_48, KILN_ACC_16(48)
#define KILN_ACC_96 KILN_ACC_64, KILN_ACC_16(64), KILN_ACC_16(80)
#define KILN_ACC_128 KILN_ACC_96, KILN_ACC_16(96), KILN_ACC_16(112)
#define KILN_WGMMA(type, width, count, a_, b_, adds_, a_transposed_, b_transposed_) \
  asm volatile("{ .reg .pred adds; setp.ne.b32 adds, %" #adds_ ", 0;" \
               "wgmma.mma_async.sync.aligned.m64n" #width "k16.f32." type "." type \
               " {" KILN_REGISTERS_##count "}, %" #a_ ", %" #b_ ", adds, 1, 1," \
               " %" #a_transposed_ ", %" #b_transposed_ "; }" \
               : KILN_ACC_##count \
               : "l"(a.descriptor()), "l"(b.descriptor()), "r"(int{adds}), \
                 "n"(int{kATransposed}), "n"(int{kBTransposed}))
#define KILN_WGMMA_OF_WIDTH(type) \
  if constexpr (kCount == 32) KILN_WGMMA(type, 64, 32, 32, 33, 34, 35, 36); \
  if constexpr (kCount == 40) KILN_WGMMA(type, 80, 40, 40, 41, 42, 43, 44); \
  if constexpr (kCount == 48) KILN_WGMMA(type, 96, 48, 48, 49, 50, 51, 52); \
  if constexpr (kCount == 64) KILN_WGMMA(type, 128, 64, 64, 65, 66, 67, 68); \
  if constexpr (kCount == 96) KILN_WGMMA(type, 192, 96, 96, 97, 98, 99, 100); \
  if constexpr (kCount == 128) KILN_WGMMA(type, 256, 128, 128, 129, 130, 131, 132)
#define KILN_WGMMA_RS(type, width, count, operands, b_transposed_) \
  asm volatile("{ .reg .pred adds; setp.eq.b32 adds, 0, 0;" \
               "wgmma.mma_async.sync.aligned.m64n" #width "k16.f32." type "." type \
               " {" KILN_REGISTERS_##count "}, " operands ", adds, 1, 1, %" #b_transposed_ "; }" \
               : KILN_ACC_##count \
               : "r"(a.words[0]), "r"(a.words[1]), "r"(a.words[2]), "r"(a.words[3]), \
                 "l"(b.descriptor()), "n"(int{kBTransposed}))
#define KILN_WGMMA_RS_OF_WIDTH(type) \
  if constexpr (kCount == 32) KILN_WGMMA_RS(type, 64, 32, "{%32, %33, %34, %35}, %36", 37); \
  if constexpr (kCount == 40) KILN_WGMMA_RS(type, 80, 40, "{%40, %41, %42, %43}, %44", 45); \
  if constexpr (kCount == 48) KILN_WGMMA_RS(type, 96, 48, "{%48, %49, %50, %51}, %52", 53); \
  if constexpr (kCount == 64) KILN_WGMMA_RS(type, 128, 64, "{%64, %65, %66, %67}, %68", 69); \
  if constexpr (kCount == 96) KILN_WGMMA_RS(type, 192, 96, "{%96, %97, %98, %99}, %100", 101); \
  if constexpr (kCount == 128) KILN_WGMMA_RS(type, 256, 128, "{%128, %129, %130, %131}, %132", 133)
// clang-format on

template <int kCount>
inline constexpr bool kIsWgmmaCount =
    (kCount % 32 == 0 && kCount <= 128) || kCount == 40 || kCount == 48;

// m64nNk16 with both operands in shared memory: starts acc = A * B^T, or += with `adds`. Each warp
// gets 16 of the 64 rows, and N is 2 * kCount. Each four accumulators are laid out as in mma().
template <class T, bool kATransposed, bool kBTransposed, int kCount>
KILN_DEVICE void wgmma(float (&acc)[kCount], WgmmaDescriptor a, WgmmaDescriptor b, bool adds) {
  static_assert(kIsWgmmaCount<kCount>);
  if constexpr (kSame<T, BFloat16>) {
    KILN_WGMMA_OF_WIDTH("bf16");
  } else {
    static_assert(kSame<T, Half>);
    KILN_WGMMA_OF_WIDTH("f16");
  }
}

// The same with A in registers, laid out in each warp as for mma(). It always accumulates. Use
// each A once: ptxas 13.0 can overwrite the registers of one that a loop uses again.
template <class T, bool kBTransposed, int kCount>
KILN_DEVICE void wgmma(float (&acc)[kCount], const Bits<16>& a, WgmmaDescriptor b) {
  static_assert(kIsWgmmaCount<kCount>);
  if constexpr (kSame<T, BFloat16>) {
    KILN_WGMMA_RS_OF_WIDTH("bf16");
  } else {
    static_assert(kSame<T, Half>);
    KILN_WGMMA_RS_OF_WIDTH("f16");
  }
}

}  // namespace kiln::device
