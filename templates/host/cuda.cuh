// CUDA's keywords, built-in variables and common intrinsics, for users' kernels on the host.
#pragma once

#include "templates/host/accesses.cuh"
#include "templates/host/cuda_math.cuh"
#include "templates/host/primitives.cuh"

#define __device__
#define __host__
#define __constant__
#define __forceinline__ inline
#define __noinline__ __attribute__((noinline))
#define __align__(bytes) __attribute__((aligned(bytes)))

// It is the one keyword that is static by itself and may also be extern. The compiler then moves
// each such variable to the block's shared memory.
#define __shared__ thread_local

#define gridDim (::kiln::device::host::grid_dimensions())
#define blockIdx (::kiln::device::host::block_in_grid())
#define __ldg(address) (*(address))
#define assert(holds) ((holds) ? void() : ::kiln::device::host::fail("an assertion fails"))

inline constexpr int warpSize = kiln::device::kWarpSize;

extern "C" int printf(const char* format, ...);

namespace kiln::device::host {

template <class T>
constexpr u64 alignment_of() {
  return alignof(T);
}

template <u64 kBytes>
constexpr u64 alignment_of() {
  return kBytes;
}

inline uint3 grid_dimensions() { return {port().grid[0], port().grid[1], port().grid[2]}; }

inline uint3 block_in_grid() {
  const uint3 grid = grid_dimensions();
  return {block_index() % grid.x, block_index() / grid.x % grid.y, block_index() / grid.x / grid.y};
}

inline void require_all_lanes(u32 mask) {
  if (mask != kAllLanes) fail("the host target has only masks of all lanes, and not {:#x}", mask);
}

// Lanes are in groups of `width`. `source` counts from the start of this lane's.
template <class T>
T from_lane(u32 mask, T value, int source, int width) {
  require_all_lanes(mask);
  const T* const values = exchange(value);
  const int lane = thread_index() % kWarpSize / width * width + source;
  return source >= 0 && source < width ? values[lane] : value;
}

// Other clusters run on other cores, so this must be atomic there too.
template <class T, class Update>
T update(T* address, Update updated) {
  kiln_note_access(kiln_call_site(), address, sizeof(T), Use::kAtomic);
  T old = *address;
  for (T next = updated(old);
       !__atomic_compare_exchange(address, &old, &next, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);)
    next = updated(old);
  return old;
}

template <class T>
struct Operand {
  using Type = T;
};

}  // namespace kiln::device::host

extern "C" [[gnu::used]] inline void* kiln_shared_variable(const void* name, size_t bytes,
                                                           size_t alignment) {
  using namespace kiln::device;
  return bytes == 0 ? dynamic_shared()
                    : host::ask(host::StaticShared{name, bytes, alignment}).address;
}

inline void __syncthreads() { kiln::device::sync_block(); }
inline void __threadfence_block() {}
inline void __threadfence() { __atomic_thread_fence(__ATOMIC_SEQ_CST); }
inline void __trap() { kiln::device::host::fail("a trap"); }

inline int __syncthreads_count(bool vote) {
  // It starts as poison, but only its growth counts.
  unsigned& votes = *kiln::device::static_shared<unsigned, 1>();
  const unsigned before = votes;
  __syncthreads();
  votes += vote ? 1 : 0;
  __syncthreads();
  return static_cast<int>(votes - before);
}

inline int __syncthreads_or(bool vote) { return __syncthreads_count(vote) > 0; }
inline int __syncthreads_and(bool vote) { return __syncthreads_count(!vote) == 0; }

inline unsigned __ballot_sync(unsigned mask, bool vote) {
  kiln::device::host::require_all_lanes(mask);
  return kiln::device::ballot(vote);
}

inline int __any_sync(unsigned mask, bool vote) { return __ballot_sync(mask, vote) != 0; }
inline int __all_sync(unsigned mask, bool vote) { return __ballot_sync(mask, vote) == mask; }
inline void __syncwarp(unsigned mask = kiln::device::kAllLanes) { __ballot_sync(mask, true); }

#define KILN_SHUFFLE(name, source)                                          \
  template <class T>                                                        \
  T name(unsigned mask, T value, int operand, int width = warpSize) {       \
    [[maybe_unused]] const int lane = kiln::device::thread_index() % width; \
    return kiln::device::host::from_lane(mask, value, source, width);       \
  }

KILN_SHUFFLE(__shfl_sync, (operand & (width - 1)))
KILN_SHUFFLE(__shfl_up_sync, lane - operand)
KILN_SHUFFLE(__shfl_down_sync, lane + operand)
KILN_SHUFFLE(__shfl_xor_sync, lane ^ operand)

#define KILN_ATOMIC(name, exists, result)                                                   \
  template <class T>                                                                        \
  T name(T* address, typename kiln::device::host::Operand<T>::Type value) {                 \
    static_assert(exists, "CUDA has no such atomic for this type");                         \
    return kiln::device::host::update(address,                                              \
                                      [=]([[maybe_unused]] T old) -> T { return result; }); \
  }

KILN_ATOMIC(atomicAdd, (!kiln::device::kSame<T, long long>), old + value)
KILN_ATOMIC(atomicSub, __is_integral(T), old - value)
KILN_ATOMIC(atomicMin, __is_integral(T), value < old ? value : old)
KILN_ATOMIC(atomicMax, __is_integral(T), old < value ? value : old)
KILN_ATOMIC(atomicAnd, __is_integral(T), (old & value))
KILN_ATOMIC(atomicOr, __is_integral(T), old | value)
KILN_ATOMIC(atomicXor, __is_integral(T), old ^ value)
KILN_ATOMIC(atomicInc, __is_unsigned(T), old >= value ? 0 : old + 1)
KILN_ATOMIC(atomicExch, sizeof(T) >= 4, value)

template <class T>
T atomicCAS(T* address, typename kiln::device::host::Operand<T>::Type expected,
            typename kiln::device::host::Operand<T>::Type value) {
  return kiln::device::host::update(address, [=](T old) { return old == expected ? value : old; });
}
