// mbarrier: barriers in shared memory that count arrivals and transaction bytes, on sm_90 and
// later.
//
// A phase completes when all its arrivals have come and all the bytes they expect have landed. The
// next one then starts. Phases are identified by their parity, and the first is even.
#pragma once

#include "templates/device/cluster.cuh"
#include "templates/device/memory.cuh"

namespace kiln::device {

struct Barrier {
  u64 state;
};

KILN_DEVICE u32 shared_address_in_block(const void* shared, int rank) {
  u32 remote;
  asm("mapa.shared::cluster.u32 %0, %1, %2;"
      : "=r"(remote)
      : "r"(shared_address(shared)), "r"(rank));
  return remote;
}

// Other threads may use the mbarrier after a block or cluster barrier, even a relaxed one.
KILN_DEVICE void barrier_init(Barrier* barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(barrier)),
               "r"(arrivals)
               : "memory");
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

KILN_DEVICE void barrier_arrive(Barrier* barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(barrier))
               : "memory");
}

// Arrives at the same barrier in block `rank` of the cluster. It publishes no writes to that block.
KILN_DEVICE void barrier_arrive_in_block(Barrier* barrier, int rank) {
  asm volatile(
      "mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(shared_address_in_block(barrier, rank))
      : "memory");
}

// Arrives, and makes the phase wait for `bytes` more. Those may land before this call.
KILN_DEVICE void barrier_arrive_expecting(Barrier* barrier, int bytes) {
  asm volatile(
      "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(barrier)),
      "r"(bytes)
      : "memory");
}

// Waits for the phase of this parity to complete. On a fresh barrier, parity 1 passes at once.
KILN_DEVICE void barrier_wait(Barrier* barrier, u32 parity) {
  asm volatile(
      "{ .reg .pred over; again: mbarrier.try_wait.parity.shared::cta.b64 over, [%0], %1; @!over "
      "bra again; }" ::"r"(shared_address(barrier)),
      "r"(parity)
      : "memory");
}

// Writes to `shared` in block `rank`, and counts the bytes at that block's `barrier`.
KILN_DEVICE void send_to_block(void* shared, const Bits<16>& bits, Barrier* barrier, int rank) {
  asm volatile(
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [%0], {%1, %2, %3, %4}, "
      "[%5];" ::"r"(shared_address_in_block(shared, rank)),
      "r"(bits.words[0]), "r"(bits.words[1]), "r"(bits.words[2]), "r"(bits.words[3]),
      "r"(shared_address_in_block(barrier, rank))
      : "memory");
}

}  // namespace kiln::device
