// Arithmetic and conversions. Kernels are compiled without FMA contraction, so a result's bits do
// not depend on the code around it. multiply_add() is the explicit FMA.
#pragma once

#include "templates/device/kernel.cuh"

namespace kiln::device {

KILN_DEVICE u32 bits_of(float x) { return __float_as_uint(x); }
KILN_DEVICE float float_from_bits(u32 bits) { return __uint_as_float(bits); }

KILN_DEVICE void copy_bytes(void* to, const void* from, u64 bytes) { memcpy(to, from, bytes); }

KILN_DEVICE float multiply_add(float a, float b, float c) { return fmaf(a, b, c); }

// The larger of the two; a NaN loses to a number.
KILN_DEVICE float fmax(float a, float b) { return fmaxf(a, b); }

// Within 2 ulp, and exact at 0 and -inf. Subnormal results become 0.
KILN_DEVICE float fast_exp2(float x) {
  float result;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

// Within 2^-22 from 0.5 to 2, and otherwise within 2 ulp. Subnormals count as 0.
KILN_DEVICE float fast_log2(float x) {
  float result;
  asm("lg2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

KILN_DEVICE float natural_log(float x) { return logf(x); }

// Both keep their precision near 0.
KILN_DEVICE float log_one_plus(float x) { return log1pf(x); }
KILN_DEVICE float exp_minus_one(float x) { return expm1f(x); }

// Not tanh.approx, whose 11 bits would move a logit capped at 30 by 0.01.
KILN_DEVICE float hyperbolic_tangent(float x) { return tanhf(x); }

// The position of the lowest set bit, which must exist.
KILN_DEVICE int lowest_bit(u32 mask) { return __ffs(static_cast<int>(mask)) - 1; }

KILN_DEVICE int leading_zeros(u32 nonzero) { return __clz(static_cast<int>(nonzero)); }

KILN_DEVICE int count_bits(u32 mask) { return __popc(mask); }

// Widens the two 16-bit floats in `pair`.
template <class T>
KILN_DEVICE FloatPair unpack_pair(u32 pair) {
  if constexpr (kSame<T, BFloat16>) {
    return {float_from_bits(pair << 16), float_from_bits(pair & 0xffff0000U)};
  } else {
    static_assert(kSame<T, Half>);
    FloatPair result;
    asm("{ .reg .b16 low, high; mov.b32 {low, high}, %2; cvt.f32.f16 %0, low; "
        "cvt.f32.f16 %1, high; }"
        : "=f"(result.low), "=f"(result.high)
        : "r"(pair));
    return result;
  }
}

// Elementwise fmax() of two pairs of 16-bit floats.
template <class T>
KILN_DEVICE u32 fmax_pair(u32 a, u32 b) {
  u32 pair;
  if constexpr (kSame<T, BFloat16>) {
    asm("max.bf16x2 %0, %1, %2;" : "=r"(pair) : "r"(a), "r"(b));
  } else {
    static_assert(kSame<T, Half>);
    asm("max.f16x2 %0, %1, %2;" : "=r"(pair) : "r"(a), "r"(b));
  }
  return pair;
}

// Rounds two floats to the nearest even 16-bit floats.
template <class T>
KILN_DEVICE u32 pack_pair(float low, float high) {
  u32 pair;
  if constexpr (kSame<T, BFloat16>) {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else {
    static_assert(kSame<T, Half>);
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  }
  return pair;
}

}  // namespace kiln::device
