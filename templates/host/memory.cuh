// Global and shared memory.
#pragma once

#include "templates/host/kernel.cuh"

namespace kiln::device {

template <int kBytes>
KILN_DEVICE Bits<kBytes> load_global(const void* address) {
  host::require_aligned(address, kBytes);
  Bits<kBytes> bits;
  __builtin_memcpy(&bits, address, kBytes);
  return bits;
}

template <int kBytes>
KILN_DEVICE void store_global(void* address, const Bits<kBytes>& bits) {
  host::require_aligned(address, kBytes);
  __builtin_memcpy(address, &bits, kBytes);
}

KILN_DEVICE Bits<16> load_streaming(const void* address) { return load_global<16>(address); }
KILN_DEVICE void store_streaming(void* address, const Bits<16>& bits) {
  store_global(address, bits);
}

KILN_DEVICE u64 atomic_compare_and_swap(u64* word, u64 expected, u64 desired) {
  host::require_aligned(word, sizeof(u64));
  __atomic_compare_exchange_n(word, &expected, desired, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
  return expected;
}

KILN_DEVICE u64 load_from_system(const u64* word) {
  return __atomic_load_n(word, __ATOMIC_RELAXED);
}
KILN_DEVICE void release_to_system(u64* word, u64 value) {
  __atomic_store_n(word, value, __ATOMIC_RELEASE);
}

KILN_DEVICE u64 count_in_order(u64* word) {
  host::require_aligned(word, sizeof(u64));
  return __atomic_fetch_add(word, 1, __ATOMIC_ACQ_REL);
}

KILN_DEVICE u32 load_relaxed(const u32* word) { return __atomic_load_n(word, __ATOMIC_RELAXED); }
KILN_DEVICE void add_relaxed(u32* word, u32 value) {
  __atomic_fetch_add(word, value, __ATOMIC_RELAXED);
}
KILN_DEVICE u32 count_relaxed(u32* word) { return __atomic_fetch_add(word, 1, __ATOMIC_RELAXED); }
KILN_DEVICE void lower_relaxed(u32* word, u32 value) {
  __atomic_fetch_min(word, value, __ATOMIC_RELAXED);
}

template <class T, class Value>
KILN_DEVICE void atomic_add(T* sum, Value value) {
  __atomic_fetch_add(sum, static_cast<T>(value), __ATOMIC_RELAXED);
}

KILN_DEVICE void prefetch_line(const void* /*address*/) {}
KILN_DEVICE void prefetch_nearby(const void* /*address*/) {}

template <class T, int kCount, class Tag = T>
KILN_DEVICE T* static_shared() {
  static char name;
  return static_cast<T*>(
      host::ask(host::StaticShared{&name, sizeof(T) * kCount, alignof(T)}).address);
}

KILN_DEVICE void* dynamic_shared() { return host::port().identity.dynamic_shared; }

// On a GPU the bytes may arrive at any time before the wait, so until then they are poison.
KILN_DEVICE void copy_async(void* shared, const void* global, int bytes = kWidestAccess) {
  host::require_aligned(shared, kWidestAccess);
  host::require_aligned(global, kWidestAccess);
  host::require_shared(shared, kWidestAccess);
  __builtin_memset(shared, host::kPoison, kWidestAccess);
  host::defer(host::Queue::kCopies, [=] {
    __builtin_memset(shared, 0, kWidestAccess);
    __builtin_memcpy(shared, global, bytes);
  });
}

KILN_DEVICE void copy_streaming(void* shared, const void* global) { copy_async(shared, global); }

KILN_DEVICE void commit_copies() { host::commit(host::Queue::kCopies); }

template <int kPending>
KILN_DEVICE void wait_for_copy_groups() {
  host::complete(host::Queue::kCopies, kPending);
}

KILN_DEVICE void wait_for_copies() {
  commit_copies();
  wait_for_copy_groups<0>();
}

}  // namespace kiln::device
