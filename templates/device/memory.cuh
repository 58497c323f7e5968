// Global and shared memory. Every address must be a multiple of the size of its access.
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

// The same for data that is not wanted again, which the caches then evict first.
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

// These two see and are seen by the host. Whoever sees the store sees the thread's earlier ones.
KILN_DEVICE u64 load_from_system(const u64* word) {
  u64 value;
  asm volatile("ld.relaxed.sys.global.u64 %0, [%1];" : "=l"(value) : "l"(word) : "memory");
  return value;
}

KILN_DEVICE void release_to_system(u64* word, u64 value) {
  asm volatile("st.release.sys.global.u64 [%0], %1;" ::"l"(word), "l"(value) : "memory");
}

// Adds 1, and returns what the word held before. A thread then sees all that those who counted
// earlier wrote before they did.
KILN_DEVICE u64 count_in_order(u64* word) {
  u64 before;
  asm volatile("atom.acq_rel.gpu.global.add.u64 %0, [%1], 1;"
               : "=l"(before)
               : "l"(word)
               : "memory");
  return before;
}

// These three order nothing, but see and are seen by the whole GPU.
KILN_DEVICE u32 load_relaxed(const u32* word) {
  u32 value;
  asm volatile("ld.relaxed.gpu.global.u32 %0, [%1];" : "=r"(value) : "l"(word) : "memory");
  return value;
}

KILN_DEVICE void add_relaxed(u32* word, u32 value) {
  asm volatile("red.relaxed.gpu.global.add.u32 [%0], %1;" ::"l"(word), "r"(value) : "memory");
}

// Adds 1, and returns what the word held before.
KILN_DEVICE u32 count_relaxed(u32* word) { return atomicAdd(word, 1); }

// These order nothing either. Floats are added in no fixed order, and subnormals count as 0.
KILN_DEVICE void atomic_add(float* sum, float value) { atomicAdd(sum, value); }
KILN_DEVICE void atomic_add(i32* sum, i64 value) { atomicAdd(sum, static_cast<i32>(value)); }
KILN_DEVICE void atomic_add(i64* sum, i64 value) {
  atomicAdd(reinterpret_cast<u64*>(sum), static_cast<u64>(value));
}

// Asks for a line to be brought into the L2 cache.
KILN_DEVICE void prefetch_line(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

// The same, and on into this multiprocessor's own.
KILN_DEVICE void prefetch_nearby(const void* address) {
  asm volatile("prefetch.global.L1 [%0];" ::"l"(address));
}

// The block's uninitialised array of T. Each Tag names another array.
template <class T, int kCount, class Tag = T>
KILN_DEVICE T* static_shared() {
  __shared__ alignas(T) unsigned char storage[sizeof(T) * kCount];
  return reinterpret_cast<T*>(storage);
}

// The block's uninitialised shared memory whose size the launch gave, aligned to 1024 bytes.
KILN_DEVICE void* dynamic_shared() {
  extern __shared__ __align__(1024) unsigned char dynamic_storage[];
  return dynamic_storage;
}

// What instructions take in place of a pointer to shared memory.
KILN_DEVICE u32 shared_address(const void* shared) {
  return static_cast<u32>(__cvta_generic_to_shared(shared));
}

// Starts to copy 16 bytes from global to shared memory. They arrive by wait_for_copies().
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
