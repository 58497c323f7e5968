// Loads, stores, atomics, prefetches and cp.async. Every address must be a multiple of the size of
// its access.
#pragma once

#include "templates/device/kernel.cuh"

namespace kiln::device {

template <int kBytes>
KILN_DEVICE Bits<kBytes> load_global(const void* address) {
  if constexpr (kBytes == 16) {
    Bits<16> bits;
    asm volatile("ld.global.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(bits.words[0]), "=r"(bits.words[1]), "=r"(bits.words[2]),
                   "=r"(bits.words[3])
                 : "l"(address)
                 : "memory");
    return bits;
  } else {
    return *static_cast<const Bits<kBytes>*>(address);
  }
}

template <int kBytes>
KILN_DEVICE void store_global(void* address, const Bits<kBytes>& bits) {
  if constexpr (kBytes == 16) {
    asm volatile("st.global.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(address), "r"(bits.words[0]),
                 "r"(bits.words[1]), "r"(bits.words[2]), "r"(bits.words[3])
                 : "memory");
  } else {
    *static_cast<Bits<kBytes>*>(address) = bits;
  }
}

// Evict-first accesses, for data that is not used again.
KILN_DEVICE Bits<16> load_streaming(const void* address) {
  Bits<16> bits;
  asm volatile("ld.global.cs.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(bits.words[0]), "=r"(bits.words[1]), "=r"(bits.words[2]), "=r"(bits.words[3])
               : "l"(address)
               : "memory");
  return bits;
}

KILN_DEVICE void store_streaming(void* address, const Bits<16>& bits) {
  asm volatile("st.global.cs.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(address), "r"(bits.words[0]),
               "r"(bits.words[1]), "r"(bits.words[2]), "r"(bits.words[3])
               : "memory");
}

// Returns what the word held before.
KILN_DEVICE u64 atomic_compare_and_swap(u64* word, u64 expected, u64 desired) {
  return atomicCAS(word, expected, desired);
}

// A relaxed load and a release store at system scope, which includes the host.
KILN_DEVICE u64 load_from_system(const u64* word) {
  u64 value;
  asm volatile("ld.relaxed.sys.global.u64 %0, [%1];" : "=l"(value) : "l"(word) : "memory");
  return value;
}

KILN_DEVICE void release_to_system(u64* word, u64 value) {
  asm volatile("st.release.sys.global.u64 [%0], %1;" ::"l"(word), "l"(value) : "memory");
}

// Fetch-and-increment with acquire-release order: the caller sees all that earlier callers wrote
// before their increments.
KILN_DEVICE u64 count_in_order(u64* word) {
  u64 before;
  asm volatile("atom.acq_rel.gpu.global.add.u64 %0, [%1], 1;"
               : "=l"(before)
               : "l"(word)
               : "memory");
  return before;
}

// These three are relaxed, at GPU scope.
KILN_DEVICE u32 load_relaxed(const u32* word) {
  u32 value;
  asm volatile("ld.relaxed.gpu.global.u32 %0, [%1];" : "=r"(value) : "l"(word) : "memory");
  return value;
}

KILN_DEVICE void add_relaxed(u32* word, u32 value) {
  asm volatile("red.relaxed.gpu.global.add.u32 [%0], %1;" ::"l"(word), "r"(value) : "memory");
}

// Adds 1, and returns what the word held before. The compiler would share a plain add among the
// warp, with a shuffle that waits for the result at once.
KILN_DEVICE u32 count_relaxed(u32* word) { return atomicInc(word, 0xfffffffeU); }

KILN_DEVICE void lower_relaxed(u32* word, u32 value) { atomicMin(word, value); }

// Relaxed too. Floats are added in no fixed order, and subnormals count as 0.
KILN_DEVICE void atomic_add(float* sum, float value) { atomicAdd(sum, value); }
KILN_DEVICE void atomic_add(i32* sum, i64 value) { atomicAdd(sum, static_cast<i32>(value)); }
KILN_DEVICE void atomic_add(i64* sum, i64 value) {
  atomicAdd(reinterpret_cast<u64*>(sum), static_cast<u64>(value));
}

// Prefetches a cache line into L2.
KILN_DEVICE void prefetch_line(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

// Prefetches a cache line into L1.
KILN_DEVICE void prefetch_nearby(const void* address) {
  asm volatile("prefetch.global.L1 [%0];" ::"l"(address));
}

// An uninitialised array of T in static shared memory. Each Tag names a distinct array.
template <class T, int kCount, class Tag = T>
KILN_DEVICE T* static_shared() {
  __shared__ alignas(T) unsigned char storage[sizeof(T) * kCount];
  return reinterpret_cast<T*>(storage);
}

// The block's dynamic shared memory, uninitialised and aligned to 1024 bytes.
KILN_DEVICE void* dynamic_shared() {
  extern __shared__ __align__(1024) unsigned char dynamic_storage[];
  return dynamic_storage;
}

// The 32-bit address that PTX instructions take for shared memory.
KILN_DEVICE u32 shared_address(const void* shared) {
  return static_cast<u32>(__cvta_generic_to_shared(shared));
}

// cp.async: starts to copy 16 bytes from global to shared memory. They have arrived after
// wait_for_copies().
KILN_DEVICE void copy_async(void* shared, const void* global) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(shared)),
               "l"(global)
               : "memory");
}

// The same, but it reads only the first `bytes`, and the rest arrive as zeros.
KILN_DEVICE void copy_async(void* shared, const void* global, int bytes) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(shared)),
               "l"(global), "r"(bytes)
               : "memory");
}

// A cache policy for data that is read once, so that L2 keeps what later kernels need.
KILN_DEVICE u64 evict_first() {
  u64 policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
  return policy;
}

KILN_DEVICE void copy_streaming(void* shared, const void* global) {
  asm volatile(
      "cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, %2;" ::"r"(shared_address(shared)),
      "l"(global), "l"(evict_first())
      : "memory");
}

// Makes a group of the copies that this thread has started since its last one.
KILN_DEVICE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Waits for all but the newest kPending of this thread's groups.
template <int kPending>
KILN_DEVICE void wait_for_copy_groups() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

// Waits for this thread's copies. Other threads need a barrier as well before they read them.
KILN_DEVICE void wait_for_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

}  // namespace kiln::device
