// What a user's kernel may expect of CUDA's headers and the C library's, which NVRTC does not have.
#pragma once

#include "templates/custom/float16.cuh"

using int8_t = signed char;
using uint8_t = unsigned char;
using int16_t = short;
using uint16_t = unsigned short;
using int32_t = int;
using uint32_t = unsigned;
using int64_t = long long;  // So a kernel may spell an int64 tensor in either way.
using uint64_t = unsigned long long;
using uintptr_t = unsigned long long;

namespace std {
using ::abs, ::ceil, ::cos, ::erf, ::exp, ::fabs, ::floor, ::fma, ::fmax, ::fmin, ::log;
using ::int16_t, ::int32_t, ::int64_t, ::int8_t, ::size_t;
using ::max, ::min, ::pow, ::sin, ::sqrt, ::tanh;
using ::uint16_t, ::uint32_t, ::uint64_t, ::uint8_t, ::uintptr_t;
}  // namespace std

#define FLT_EPSILON 0x1p-23F
#define FLT_MAX 0x1.fffffep127F
#define FLT_MIN 0x1p-126F
#ifdef KILN_HOST
#define INFINITY __builtin_huge_valf()
#else
#define INFINITY (1.0F / 0.0F)  // NVRTC has no built-in for it, and takes this for a constant.
#endif
#define NAN (::kiln::device::not_a_number())
#define INT_MAX 2147483647
#define INT_MIN (-INT_MAX - 1)
#define INT32_MAX INT_MAX
#define INT32_MIN INT_MIN
#define INT64_MAX 9223372036854775807LL
#define UINT32_MAX 4294967295U
#define M_LN2 0.69314718055994530942
#define M_LOG2E 1.4426950408889634074
#define M_PI 3.14159265358979323846
#define M_SQRT1_2 0.70710678118654752440
#define M_SQRT2 1.41421356237309504880
