// Types shared by kernels, primitives and the code that launches them. NVRTC has no standard
// headers, so nothing under templates/ includes one.
#pragma once

namespace kiln::device {

using i32 = int;
using i64 = long long;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;

struct Half {
  u16 bits;
};

struct BFloat16 {
  u16 bits;
};

struct FloatPair {
  float low;
  float high;
};

// What one access moves: 2, 4, 8 or 16 bytes, aligned to their size.
template <int kBytes>
struct alignas(kBytes) Bits {
  u32 words[kBytes / 4];
};

template <>
struct Bits<2> {
  u16 words[1];
};

template <class A, class B>
inline constexpr bool kSame = false;
template <class A>
inline constexpr bool kSame<A, A> = true;

inline constexpr int kWarpSize = 32;
inline constexpr int kWidestAccess = 16;

}  // namespace kiln::device
