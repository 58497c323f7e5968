// Interval arithmetic on integers and bools. Attention evaluates mask_mod with it over a whole
// tile, to skip tiles that are fully masked. Bounds may be loose, but are never wrong.
#pragma once

#include "templates/expression/functions.cuh"

namespace kiln::device {

// A closed interval. A bool is 0 or 1.
struct Range {
  i64 low;
  i64 high;

  KILN_DEVICE static Range of(i64 value) { return {value, value}; }
  KILN_DEVICE static Range any_bool() { return {0, 1}; }
  KILN_DEVICE static Range any_integer() { return {-kHighest - 1, kHighest}; }

  KILN_DEVICE Range with(const Range& other) const {
    return {min(low, other.low), max(high, other.high)};
  }

  // Whether arithmetic on two such ranges cannot wrap.
  KILN_DEVICE bool is_small() const { return low >= -kSmall && high <= kSmall; }

 private:
  static constexpr i64 kHighest = 0x7fffffffffffffff;
  static constexpr i64 kSmall = i64{1} << 31;
};

// For a function whose extremes lie at the ends of its operands' ranges.
template <class Function>
KILN_DEVICE Range at_corners(const Range& a, const Range& b, Function function) {
  if (!a.is_small() || !b.is_small()) return Range::any_integer();
  return Range::of(function(a.low, b.low))
      .with(Range::of(function(a.low, b.high)))
      .with(Range::of(function(a.high, b.low)))
      .with(Range::of(function(a.high, b.high)));
}

KILN_DEVICE Range plus(const Range& a, const Range& b) {
  return a.is_small() && b.is_small() ? Range{a.low + b.low, a.high + b.high}
                                      : Range::any_integer();
}

KILN_DEVICE Range negated(const Range& a) {
  return a.is_small() ? Range{-a.high, -a.low} : Range::any_integer();
}

KILN_DEVICE Range times(const Range& a, const Range& b) {
  return at_corners(a, b, [](i64 x, i64 y) { return x * y; });
}

KILN_DEVICE Range floored_quotient(const Range& a, const Range& b) {
  if (b.low <= 0) return Range::any_integer();
  return at_corners(a, b, [](i64 x, i64 y) { return floored_quotient(x, y); });
}

// The remainder rises with `a`, unless the range of `a` crosses a multiple of `b`.
KILN_DEVICE Range floored_remainder(const Range& a, const Range& b) {
  if (b.low <= 0) return Range::any_integer();
  if (b.low != b.high || floored_quotient(a.low, b.low) != floored_quotient(a.high, b.low))
    return {0, b.high - 1};
  return {floored_remainder(a.low, b.low), floored_remainder(a.high, b.low)};
}

KILN_DEVICE Range maximum(const Range& a, const Range& b) {
  return {max(a.low, b.low), max(a.high, b.high)};
}

KILN_DEVICE Range minimum(const Range& a, const Range& b) {
  return {min(a.low, b.low), min(a.high, b.high)};
}

KILN_DEVICE Range magnitude(const Range& a) {
  return a.is_small() ? maximum(maximum(a, negated(a)), Range::of(0)) : Range::any_integer();
}

// Logical not, and comparisons. Each gives the range of a bool.
KILN_DEVICE Range inverted(const Range& a) { return {1 - a.high, 1 - a.low}; }

KILN_DEVICE Range is_less(const Range& a, const Range& b) {
  return {a.high < b.low ? 1 : 0, a.low < b.high ? 1 : 0};
}

KILN_DEVICE Range differs(const Range& a, const Range& b) {
  return maximum(is_less(a, b), is_less(b, a));
}

KILN_DEVICE Range selected(const Range& condition, const Range& a, const Range& b) {
  return condition.low != 0 ? a : condition.high == 0 ? b : a.with(b);
}

}  // namespace kiln::device
