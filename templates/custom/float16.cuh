// The 16-bit types of cuda_fp16.h and cuda_bf16.h. Arithmetic is in fp32, and rounded at each step.
#pragma once

#include "templates/common/numeric.cuh"

#ifdef KILN_HOST
#include "templates/host/cuda.cuh"
#endif

namespace kiln::device {

// T is Half or BFloat16.
template <class T>
struct Float16 {
  u16 bits;

  Float16() = default;
  KILN_DEVICE Float16(float value) : bits(static_cast<u16>(pack_pair<T>(value, 0))) {}
  KILN_DEVICE operator float() const { return unpack_pair<T>(bits).low; }

  KILN_DEVICE Float16 operator-() const { return -static_cast<float>(*this); }
};

template <class T>
struct alignas(4) Float16Pair {
  Float16<T> x;
  Float16<T> y;
};

// As templates they take no conversions, so with a float on either side the result is a float.
#define KILN_FLOAT16_OPERATOR(symbol, name)                                             \
  template <class T>                                                                    \
  KILN_DEVICE Float16<T> operator symbol(Float16<T> a, Float16<T> b) {                  \
    return static_cast<float>(a) symbol static_cast<float>(b);                          \
  }                                                                                     \
  template <class T>                                                                    \
  KILN_DEVICE Float16<T>& operator symbol##=(Float16<T>& a, float b) {                  \
    return a = static_cast<float>(a) symbol b;                                          \
  }                                                                                     \
  template <class T>                                                                    \
  KILN_DEVICE Float16Pair<T> operator symbol(Float16Pair<T> a, Float16Pair<T> b) {      \
    return {a.x symbol b.x, a.y symbol b.y};                                            \
  }                                                                                     \
  template <class T>                                                                    \
  KILN_DEVICE Float16Pair<T>& operator symbol##=(Float16Pair<T>& a, Float16Pair<T> b) { \
    return a = a symbol b;                                                              \
  }                                                                                     \
  template <class T>                                                                    \
  KILN_DEVICE Float16<T> name(Float16<T> a, Float16<T> b) {                             \
    return a symbol b;                                                                  \
  }                                                                                     \
  template <class T>                                                                    \
  KILN_DEVICE Float16Pair<T> name##2(Float16Pair<T> a, Float16Pair<T> b) {              \
    return a symbol b;                                                                  \
  }

KILN_FLOAT16_OPERATOR(+, __hadd)
KILN_FLOAT16_OPERATOR(-, __hsub)
KILN_FLOAT16_OPERATOR(*, __hmul)
KILN_FLOAT16_OPERATOR(/, __hdiv)

template <class T>
KILN_DEVICE Float16<T> __hfma(Float16<T> a, Float16<T> b, Float16<T> c) {
  return multiply_add(a, b, c);
}

template <class T>
KILN_DEVICE Float16Pair<T> __hfma2(Float16Pair<T> a, Float16Pair<T> b, Float16Pair<T> c) {
  return {__hfma(a.x, b.x, c.x), __hfma(a.y, b.y, c.y)};
}

template <class T>
KILN_DEVICE float __low2float(Float16Pair<T> pair) {
  return pair.x;
}

template <class T>
KILN_DEVICE float __high2float(Float16Pair<T> pair) {
  return pair.y;
}

}  // namespace kiln::device

using __half = kiln::device::Float16<kiln::device::Half>;
using __half2 = kiln::device::Float16Pair<kiln::device::Half>;
using __nv_bfloat16 = kiln::device::Float16<kiln::device::BFloat16>;
using __nv_bfloat162 = kiln::device::Float16Pair<kiln::device::BFloat16>;
using half = __half;
using half2 = __half2;
using nv_bfloat16 = __nv_bfloat16;
using nv_bfloat162 = __nv_bfloat162;

// `word` is the type's name in those of its conversions.
#define KILN_FLOAT16_FUNCTIONS(T, word)                                            \
  KILN_DEVICE float __##word##2float(T x) { return x; }                            \
  KILN_DEVICE T __float2##word(float x) { return x; }                              \
  KILN_DEVICE T __float2##word##_rn(float x) { return x; }                         \
  KILN_DEVICE T##2 __floats2##word##2_rn(float x, float y) { return {x, y}; }      \
  KILN_DEVICE T##2 __float2##word##2_rn(float x) { return {x, x}; }                \
  KILN_DEVICE T##2 __float22##word##2_rn(float2 pair) { return {pair.x, pair.y}; } \
  KILN_DEVICE float2 __##word##22float2(T##2 pair) { return {pair.x, pair.y}; }    \
  KILN_DEVICE unsigned short __##word##_as_ushort(T x) { return x.bits; }          \
  KILN_DEVICE T __ushort_as_##word(unsigned short bits) { return kiln::device::bit_cast<T>(bits); }

KILN_FLOAT16_FUNCTIONS(__half, half)
KILN_FLOAT16_FUNCTIONS(__nv_bfloat16, bfloat16)

#ifdef KILN_HOST
// Its atomics and __ldg take any type.
#else
#define KILN_FLOAT16_ACCESSES(T, Word)                                                  \
  KILN_DEVICE T __ldg(const T* address) {                                               \
    return kiln::device::bit_cast<T>(__ldg(reinterpret_cast<const Word*>(address)));    \
  }                                                                                     \
  KILN_DEVICE T atomicAdd(T* address, T value) {                                        \
    using kiln::device::bit_cast;                                                       \
    auto* const word = reinterpret_cast<Word*>(address);                                \
    for (Word old = *word;;) {                                                          \
      const Word seen = atomicCAS(word, old, bit_cast<Word>(bit_cast<T>(old) + value)); \
      if (seen == old) return bit_cast<T>(old);                                         \
      old = seen;                                                                       \
    }                                                                                   \
  }

KILN_FLOAT16_ACCESSES(__half, unsigned short)
KILN_FLOAT16_ACCESSES(__half2, unsigned)
KILN_FLOAT16_ACCESSES(__nv_bfloat16, unsigned short)
KILN_FLOAT16_ACCESSES(__nv_bfloat162, unsigned)
#endif
