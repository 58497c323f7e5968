// The functions of the expression language that C++ lacks, or leaves undefined for some operands.
// Integers wrap, and dividing one by zero gives 0.
#pragma once

#include "templates/elementary_primitives.cuh"
#include "templates/expression/values.cuh"

namespace kiln::device {

KILN_DEVICE float plus(float a, float b) { return a + b; }
KILN_DEVICE float minus(float a, float b) { return a - b; }
KILN_DEVICE float times(float a, float b) { return a * b; }
KILN_DEVICE float negated(float a) { return -a; }
KILN_DEVICE float magnitude(float a) { return fabsf(a); }

KILN_DEVICE i64 plus(i64 a, i64 b) { return static_cast<i64>(static_cast<u64>(a) + b); }
KILN_DEVICE i64 minus(i64 a, i64 b) { return static_cast<i64>(static_cast<u64>(a) - b); }
KILN_DEVICE i64 times(i64 a, i64 b) { return static_cast<i64>(static_cast<u64>(a) * b); }
KILN_DEVICE i64 negated(i64 a) { return minus(i64{0}, a); }
KILN_DEVICE i64 magnitude(i64 a) { return a < 0 ? negated(a) : a; }

KILN_DEVICE i64 maximum(i64 a, i64 b) { return max(a, b); }
KILN_DEVICE i64 minimum(i64 a, i64 b) { return min(a, b); }

// 32-bit arithmetic, for results that the generator has proved to fit.
KILN_DEVICE Values<i32, 1> narrowed(Values<i64, 1> a) { return uniform(static_cast<i32>(a[0])); }
KILN_DEVICE i32 plus(i32 a, i32 b) { return a + b; }
KILN_DEVICE i32 minus(i32 a, i32 b) { return a - b; }
KILN_DEVICE i32 times(i32 a, i32 b) { return a * b; }
KILN_DEVICE i32 negated(i32 a) { return -a; }
KILN_DEVICE i32 magnitude(i32 a) { return max(a, -a); }
KILN_DEVICE i32 maximum(i32 a, i32 b) { return max(a, b); }
KILN_DEVICE i32 minimum(i32 a, i32 b) { return min(a, b); }

// A quotient or a remainder is known to fit only if `b` is positive.
KILN_DEVICE i32 floored_quotient(i32 a, i32 b) { return a / b - (a % b < 0 ? 1 : 0); }
KILN_DEVICE i32 floored_remainder(i32 a, i32 b) { return a % b + (a % b < 0 ? b : 0); }

KILN_DEVICE bool inverted(bool a) { return !a; }
KILN_DEVICE i64 inverted(i64 a) { return ~a; }

KILN_DEVICE i64 shifted_left(i64 a, i64 bits) {
  return static_cast<u64>(bits) < 64 ? static_cast<i64>(static_cast<u64>(a) << bits) : 0;
}
KILN_DEVICE i64 shifted_right(i64 a, i64 bits) { return a >> min<u64>(bits, 63); }

// With the sign of `a`.
KILN_DEVICE float truncated_remainder(float a, float b) { return fmodf(a, b); }
KILN_DEVICE i64 truncated_remainder(i64 a, i64 b) { return b == 0 || b == -1 ? 0 : a % b; }

// With the sign of `b`.
template <class T>
KILN_DEVICE T floored_remainder(T a, T b) {
  const T rest = truncated_remainder(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

KILN_DEVICE i64 floored_quotient(i64 a, i64 b) {
  if (b == 0 || b == -1) return times(a, b);
  return a / b - (a % b != floored_remainder(a, b) ? 1 : 0);
}

// Not floor(a / b), which is one too many when the division rounds up to a whole number.
KILN_DEVICE float floored_quotient(float a, float b) {
  if (b == 0) return a / b;
  const float rest = fmodf(a, b);
  const float whole = rintf((a - rest) / b) - (rest != 0 && (rest < 0) != (b < 0) ? 1.0F : 0.0F);
  return whole == 0 ? copysignf(0, a / b) : whole;
}

// lerp, computed from the nearer end so that a weight of 0 or 1 gives that end exactly.
KILN_DEVICE float interpolated(float start, float end, float weight) {
  const bool is_near_start = fabsf(weight) < 0.5F;
  return multiply_add(is_near_start ? weight : weight - 1, end - start,
                      is_near_start ? start : end);
}
KILN_DEVICE i64 interpolated(i64 start, i64 end, i64 weight) {
  return plus(start, times(weight, minus(end, start)));
}

KILN_DEVICE float raised(float base, float exponent) { return powf(base, exponent); }

// Exponentiation by squaring. A negative exponent gives the integer part, and the expression's
// graph computes the true value separately.
KILN_DEVICE i64 raised(i64 base, i64 exponent) {
  if (exponent < 0 && magnitude(base) != 1) return 0;
  i64 result = 1;
  for (u64 bits = exponent; bits != 0; bits /= 2, base = times(base, base)) {
    if (bits % 2 != 0) result = times(result, base);
  }
  return result;
}

// Rounding a * log2(e) costs about |a| ulp. That suits a softmax, whose largest terms have `a` near
// 0.
KILN_DEVICE float fast_exp(float a) { return fast_exp2(a * kLog2E); }

KILN_DEVICE float mantissa_of(float a) {
  int exponent = 0;
  return frexpf(a, &exponent);
}

KILN_DEVICE i64 exponent_of(float a) {
  int exponent = 0;
  frexpf(a, &exponent);
  return fabsf(a) < infinity() ? exponent : 0;
}

template <class T>
KILN_DEVICE float rounded_to(float a) {
  return unpack_pair<T>(pack_pair<T>(a, a)).low;
}

// Multiplies two factors of the chain rule. Zero times anything is 0, so a branch not taken leaks
// no NaN.
KILN_DEVICE float chained(float a, float b) { return a == 0 || b == 0 ? 0 : a * b; }

// A counter-based random generator: output `counter` of the SplitMix64 sequence seeded with
// `state`.
KILN_DEVICE i64 random_bits(i64 state, i64 counter) {
  u64 x = state + (static_cast<u64>(counter) + 1) * 0x9e3779b97f4a7c15ULL;
  x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9ULL;
  x = (x ^ x >> 27) * 0x94d049bb133111ebULL;
  return static_cast<i64>(x ^ x >> 31);
}

}  // namespace kiln::device
