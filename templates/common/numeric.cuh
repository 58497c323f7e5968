// Small arithmetic helpers.
#pragma once

#include "templates/primitives.cuh"

namespace kiln::device {

inline constexpr float kLog2E = 1.4426950408889634F;
inline constexpr float kLn2 = 0.6931471805599453F;
inline constexpr float kLargestFloat = 3.4028234663852886e38F;
inline constexpr float kSmallestNormalFloat = 1.1754943508222875e-38F;

KILN_DEVICE float infinity() { return float_from_bits(0x7f800000U); }
KILN_DEVICE float not_a_number() { return float_from_bits(0x7fc00000U); }

template <class T>
KILN_DEVICE constexpr T min(T a, T b) {
  return b < a ? b : a;
}

template <class T>
KILN_DEVICE constexpr T max(T a, T b) {
  return a < b ? b : a;
}

KILN_DEVICE constexpr int ceil_div(int a, int b) { return (a + b - 1) / b; }

// NVRTC 12 has no __builtin_bit_cast. The copy compiles to nothing.
template <class To, class From>
KILN_DEVICE To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  copy_bytes(&to, &from, sizeof to);
  return to;
}

// weight * term, but 0 for a weight of 0 even if the term is infinite or NaN.
KILN_DEVICE float weighted(float weight, float term) { return weight == 0 ? 0 : weight * term; }

template <class T>
KILN_DEVICE float to_float(T x) {
  if constexpr (kSame<T, float>) {
    return x;
  } else {
    return unpack_pair<T>(x.bits).low;
  }
}

}  // namespace kiln::device
