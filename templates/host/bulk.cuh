// Emulates asynchronous copies of floats. A bulk copy is done when its thread waits for it.
#pragma once

#include "templates/host/barrier.cuh"
#include "templates/host/memory.cuh"

namespace kiln::device {
namespace host {

KILN_DEVICE void start_bulk(float* global, const float* shared, int bytes, bool adds) {
  require_aligned(global, kWidestAccess);
  require_aligned(shared, kWidestAccess);
  require_shared(shared, bytes);
  defer(Queue::kBulkCopies, [=] {
    if (!adds) __builtin_memcpy(global, shared, bytes);
    for (u64 i = 0; adds && i < bytes / sizeof(float); ++i) atomic_add(global + i, shared[i]);
  });
  commit(Queue::kBulkCopies);
}

}  // namespace host

KILN_DEVICE void fence_async_proxy() {}

KILN_DEVICE void copy_float_async(float* shared, const float* global, bool exists) {
  __builtin_memset(shared, host::kPoison, sizeof(float));
  host::defer(host::Queue::kCopies, [=] { *shared = exists ? *global : 0; });
}

KILN_DEVICE void barrier_arrive_after_copies(Barrier* barrier) {
  wait_for_copies();
  barrier_arrive(barrier);
}

KILN_DEVICE void bulk_store(float* global, const float* shared, int bytes) {
  host::start_bulk(global, shared, bytes, /*adds=*/false);
}

KILN_DEVICE void bulk_add(float* global, const float* shared, int bytes) {
  host::start_bulk(global, shared, bytes, /*adds=*/true);
}

KILN_DEVICE void wait_for_bulk_reads() { host::complete(host::Queue::kBulkCopies, 0); }

KILN_DEVICE void count_after_bulk(u32* counter) {
  wait_for_bulk_reads();
  __atomic_fetch_add(counter, 1, __ATOMIC_RELEASE);
}

KILN_DEVICE void await_bulk_count(const u32* counter, u32 count) {
  host::wait_until(
      "a counter rises", [=] { return __atomic_load_n(counter, __ATOMIC_ACQUIRE) >= count; },
      /*on_other_clusters=*/true);
}

}  // namespace kiln::device
