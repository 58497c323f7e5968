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
using ::int16_t, ::int32_t, ::int64_t, ::int8_t, ::size_t;
using ::uint16_t, ::uint32_t, ::uint64_t, ::uint8_t, ::uintptr_t;
}  // namespace std

#define FLT_EPSILON 0x1p-23F
#define FLT_MAX 0x1.fffffep127F
#define FLT_MIN 0x1p-126F
#define INFINITY (::kiln::device::infinity())
#define NAN (::kiln::device::not_a_number())
