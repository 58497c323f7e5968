// Arithmetic and conversions.
#pragma once

#include "templates/host/float16.h"
#include "templates/host/kernel.cuh"

namespace kiln::device {

KILN_DEVICE u32 bits_of(float x) { return __builtin_bit_cast(u32, x); }
KILN_DEVICE float float_from_bits(u32 bits) { return __builtin_bit_cast(float, bits); }

KILN_DEVICE void copy_bytes(void* to, const void* from, u64 bytes) {
  __builtin_memcpy(to, from, bytes);
}

KILN_DEVICE float multiply_add(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
KILN_DEVICE float fmax(float a, float b) { return __builtin_fmaxf(a, b); }

// Not inlined, because a branch for each element of a row would cost compile time.
[[gnu::noinline, gnu::const]] inline float fast_exp2(float x) {
  return x < -126 ? 0 : __builtin_exp2f(x);
}

KILN_DEVICE float fast_log2(float x) { return __builtin_log2f(x); }
KILN_DEVICE float natural_log(float x) { return __builtin_logf(x); }
KILN_DEVICE float log_one_plus(float x) { return __builtin_log1pf(x); }
KILN_DEVICE float exp_minus_one(float x) { return __builtin_expm1f(x); }
KILN_DEVICE float hyperbolic_tangent(float x) { return __builtin_tanhf(x); }

KILN_DEVICE int lowest_bit(u32 mask) { return __builtin_ffs(static_cast<int>(mask)) - 1; }

KILN_DEVICE int leading_zeros(u32 nonzero) { return __builtin_clz(nonzero); }

KILN_DEVICE int count_bits(u32 mask) { return __builtin_popcount(mask); }

template <class T>
KILN_DEVICE FloatPair unpack_pair(u32 pair) {
  if constexpr (kSame<T, BFloat16>) {
    return {float_from_bits(pair << 16), float_from_bits(pair & 0xffff0000U)};
  } else {
    static_assert(kSame<T, Half>);
    return {float_from_bits(host::widen_half(pair)), float_from_bits(host::widen_half(pair >> 16))};
  }
}

template <class T>
KILN_DEVICE u32 pack_pair(float low, float high) {
  if constexpr (kSame<T, BFloat16>) {
    return host::round_to_bfloat16(bits_of(low)) | host::round_to_bfloat16(bits_of(high)) << 16;
  } else {
    static_assert(kSame<T, Half>);
    return host::round_to_half(bits_of(low)) | host::round_to_half(bits_of(high)) << 16;
  }
}

template <class T>
[[gnu::noinline, gnu::const]] u32 fmax_pair(u32 a, u32 b) {
  const FloatPair first = unpack_pair<T>(a);
  const FloatPair second = unpack_pair<T>(b);
  return pack_pair<T>(fmax(first.low, second.low), fmax(first.high, second.high));
}

}  // namespace kiln::device
