// Conversions between float and the 16-bit floats. They are integer code, so that they give the
// GPU's bits on any CPU and need no helper from a compiler's library.
#pragma once

#include "templates/common/types.h"

namespace kiln::device::host {

inline constexpr u32 kFloatInfinity = 0x7f800000U;
inline constexpr u32 kFloatMagnitude = 0x7fffffffU;
inline constexpr u32 kHalfInfinity = 0x7c00U;

// What a GPU makes of any NaN, in both formats.
inline constexpr u32 kNarrowNan = 0x7fffU;

// The difference between the two exponent biases, placed as in a float.
inline constexpr u32 kHalfRebias = (127 - 15) << 23;

// Drops the low `bits` bits, rounding to the nearest and ties to even.
inline u32 shift_rounding(u32 value, int bits) {
  return (value + (1U << (bits - 1)) - 1 + (value >> bits & 1)) >> bits;
}

inline u32 round_to_bfloat16(u32 bits) {
  return (bits & kFloatMagnitude) > kFloatInfinity ? kNarrowNan : shift_rounding(bits, 16);
}

[[gnu::noinline, gnu::const]] inline u32 round_to_half(u32 bits) {
  const u32 magnitude = bits & kFloatMagnitude;
  if (magnitude > kFloatInfinity) return kNarrowNan;
  const u32 sign = bits >> 16 & 0x8000U;
  const int exponent = static_cast<int>(magnitude >> 23) - 127;
  if (exponent > 15) return sign | kHalfInfinity;
  // A carry out of the fraction raises the exponent, as far as infinity.
  if (exponent >= -14) return sign | shift_rounding(magnitude - kHalfRebias, 13);
  if (exponent < -25) return sign;
  // A subnormal counts units of 2^-24, and the significand units of 2^(exponent - 23).
  return sign | shift_rounding((magnitude & 0x7fffffU) | 0x800000U, -1 - exponent);
}

[[gnu::noinline, gnu::const]] inline u32 widen_half(u32 half) {
  const u32 magnitude = half & 0x7fffU;
  if (magnitude > kHalfInfinity) return kFloatMagnitude;
  const u32 sign = (half & 0x8000U) << 16;
  if (magnitude == kHalfInfinity) return sign | kFloatInfinity;
  if (magnitude >= 0x400U) return sign | ((magnitude << 13) + kHalfRebias);
  return sign | __builtin_bit_cast(u32, static_cast<float>(magnitude) * 0x1p-24F);
}

}  // namespace kiln::device::host
