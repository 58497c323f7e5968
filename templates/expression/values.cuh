// The short vectors that an expression computes with, in registers: of bool, integers or float.
#pragma once

#include "templates/common/numeric.cuh"

namespace kiln::device {

// A vector of size 1 is broadcast to any size, and costs the registers of only one item.
template <class T, int kSize>
struct Values {
  static constexpr int kCount = kSize;
  T items[kSize];

  KILN_DEVICE T& operator[](int i) { return items[kSize == 1 ? 0 : i]; }
  KILN_DEVICE const T& operator[](int i) const { return items[kSize == 1 ? 0 : i]; }
};

template <class T>
KILN_DEVICE Values<T, 1> uniform(T value) {
  return {{value}};
}

template <class... All>
KILN_DEVICE constexpr int widest() {
  int count = 1;
  ((count = max(count, All::kCount)), ...);
  return count;
}

// Item i is item(i).
template <int kCount, class Item>
KILN_DEVICE auto generate(Item item) {
  Values<decltype(item(0)), kCount> result;
#pragma unroll
  for (int i = 0; i < kCount; ++i) result[i] = item(i);
  return result;
}

// Expands a broadcast vector to kCount items.
template <int kCount, class Given>
KILN_DEVICE auto repeated(const Given& values) {
  return generate<kCount>([&](int i) { return values[i]; });
}

template <class Function, class... All>
KILN_DEVICE auto each(Function function, const All&... operands) {
  return generate<widest<All...>()>([&](int i) { return function(operands[i]...); });
}

// Like a C++ cast, except that a float outside the integer range saturates and NaN gives 0.
template <class To, class From>
KILN_DEVICE To convert(From value) {
  if constexpr (kSame<To, i64> && kSame<From, float>) {
    return value == value ? static_cast<i64>(value) : 0;
  } else {
    return static_cast<To>(value);
  }
}

}  // namespace kiln::device
