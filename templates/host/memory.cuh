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

KILN_DEVICE u64 atomic_compare_and_swap(u64* word, u64 expected, u64 desired) {
  host::require_aligned(word, sizeof(u64));
  __atomic_compare_exchange_n(word, &expected, desired, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
  return expected;
}

template <class T, int kCount, class Tag = T>
KILN_DEVICE T* static_shared() {
  static char name;
  return static_cast<T*>(
      host::ask(host::StaticShared{&name, sizeof(T) * kCount, alignof(T)}).address);
}

KILN_DEVICE void* dynamic_shared() { return host::port().identity.dynamic_shared; }

// On a GPU the bytes may arrive at any time before the wait, so until then they are poison.
KILN_DEVICE void copy_async(void* shared, const void* global) {
  constexpr int kBytes = 16;
  host::require_aligned(shared, kBytes);
  host::require_aligned(global, kBytes);
  host::require_shared(shared, kBytes);
  __builtin_memset(shared, host::kPoison, kBytes);
  host::defer(host::Queue::kCopies, [=] { __builtin_memcpy(shared, global, kBytes); });
}

KILN_DEVICE void wait_for_copies() {
  host::commit(host::Queue::kCopies);
  host::complete(host::Queue::kCopies, 0);
}

}  // namespace kiln::device
