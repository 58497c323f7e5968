// Emulates mbarrier.
#pragma once

#include "templates/host/cluster.cuh"

namespace kiln::device {

struct alignas(8) Barrier {
  u16 arrivals : 15;
  u16 parity : 1;
  u16 missing_arrivals;
  i32 missing_bytes;
};

namespace host {

// The count of a barrier that was never initialised, and so holds poison. No block has this many
// threads.
inline constexpr u16 kUninitialised = 0x7fff;

KILN_DEVICE void count_at(Barrier* barrier, int arrivals, int bytes) {
  barrier->missing_arrivals -= arrivals;
  barrier->missing_bytes -= bytes;
  if (barrier->missing_arrivals != 0 || barrier->missing_bytes != 0) return;
  barrier->missing_arrivals = barrier->arrivals;
  barrier->parity ^= 1;
}

KILN_DEVICE Barrier* initialised(Barrier* barrier) {
  if (barrier->arrivals == kUninitialised) fail("a barrier is used before barrier_init");
  return barrier;
}

KILN_DEVICE void arrive_at(Barrier* barrier, int expected_bytes) {
  if (initialised(barrier)->missing_arrivals == 0)
    fail("a barrier has more than its {} arrivals in one phase", barrier->arrivals);
  count_at(barrier, 1, -expected_bytes);
}

}  // namespace host

KILN_DEVICE void barrier_init(Barrier* barrier, int arrivals) {
  host::require_shared(barrier, sizeof(Barrier));
  *barrier = {static_cast<u16>(arrivals), 0, static_cast<u16>(arrivals), 0};
}

KILN_DEVICE void barrier_arrive(Barrier* barrier) { host::arrive_at(barrier, 0); }
KILN_DEVICE void barrier_arrive_in_block(Barrier* barrier, int rank) {
  host::arrive_at(in_block(barrier, rank), 0);
}
KILN_DEVICE void barrier_arrive_expecting(Barrier* barrier, int bytes) {
  host::arrive_at(barrier, bytes);
}

KILN_DEVICE void barrier_wait(Barrier* barrier, u32 parity) {
  host::initialised(barrier);
  host::wait_until("a barrier's phase ends", [=] { return barrier->parity != parity; });
}

KILN_DEVICE void send_to_block(void* shared, const Bits<16>& bits, Barrier* barrier, int rank) {
  host::require_aligned(shared, sizeof bits);
  void* place = in_block(static_cast<Bits<16>*>(shared), rank);
  Barrier* counter = host::initialised(in_block(barrier, rank));
  const u32 words[] = {bits.words[0], bits.words[1], bits.words[2], bits.words[3]};
  host::defer(host::Queue::kBackground, [=] {
    __builtin_memcpy(place, words, sizeof words);
    host::count_at(counter, 0, sizeof words);
  });
}

}  // namespace kiln::device
