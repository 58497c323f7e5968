// Asynchronous copies of floats, on sm_90 and later: one at a time into shared memory, and in bulk
// out of it, with a counter that orders those between blocks.
#pragma once

#include "templates/device/barrier.cuh"

namespace kiln::device {

// A thread calls this between its writes to shared memory and the barrier after which wgmma or TMA
// reads them.
KILN_DEVICE void fence_async_proxy() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// cp.async of one float, or with `exists` false of a 0.
KILN_DEVICE void copy_float_async(float* shared, const float* global, bool exists) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(shared_address(shared)),
               "l"(global), "r"(exists ? 4 : 0)
               : "memory");
}

// Arrives once this thread's copies have landed, without waiting for them.
KILN_DEVICE void barrier_arrive_after_copies(Barrier* barrier) {
  asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(shared_address(barrier))
               : "memory");
}

// Starts a copy by TMA. The addresses and the size are multiples of 16 bytes.
KILN_DEVICE void bulk_store(float* global, const float* shared, int bytes) {
  asm volatile(
      "cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2; cp.async.bulk.commit_group;" ::
          "l"(global),
      "r"(shared_address(shared)), "r"(bytes)
      : "memory");
}

// Starts to add each float atomically.
KILN_DEVICE void bulk_add(float* global, const float* shared, int bytes) {
  asm volatile(
      "cp.reduce.async.bulk.global.shared::cta.bulk_group.add.f32 [%0], [%1], %2; "
      "cp.async.bulk.commit_group;" ::"l"(global),
      "r"(shared_address(shared)), "r"(bytes)
      : "memory");
}

// Waits until this thread's bulk copies have read their shared memory.
KILN_DEVICE void wait_for_bulk_reads() {
  asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory");
}

// Waits until they have landed too, and then adds 1 to a counter in global memory.
KILN_DEVICE void count_after_bulk(u32* counter) {
  asm volatile(
      "cp.async.bulk.wait_group 0; fence.proxy.async.global; "
      "red.release.gpu.global.add.u32 [%0], 1;" ::"l"(counter)
      : "memory");
}

// Waits until such a counter is at least `count`. This thread's later bulk copies land after those
// that it counts. Whatever is to count must be running already, or this may wait for ever.
KILN_DEVICE void await_bulk_count(const u32* counter, u32 count) {
  for (u32 seen = 0; seen < count;)
    asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(seen) : "l"(counter) : "memory");
  asm volatile("fence.proxy.async.global;" ::: "memory");
}

}  // namespace kiln::device
