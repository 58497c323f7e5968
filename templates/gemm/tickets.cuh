// Dynamic tile scheduling for persistent kernels. A worker draws a ticket, the number of its next
// tile, from an atomic counter. Another kernel, such as a collective, may hold some
// multiprocessors, and a worker that has none then simply draws nothing. A tile's result does not
// depend on who computes it.
#pragma once

#include "templates/common/lanes.cuh"
#include "templates/gemm/stage.cuh"

namespace kiln::device {

// Used by one thread of a worker.
class Tickets {
 public:
  // With no counter there is a worker for each tile, and this one takes only `own`. Otherwise each
  // of the `workers` may be dealt some tiles first, while the previous kernel zeroes the counter.
  KILN_DEVICE Tickets(u32* counter, u32 own, u32 dealt = 0, u32 workers = 0)
      : counter_(counter),
        next_(own),
        has_next_(!counter || dealt > 0),
        workers_(workers),
        all_dealt_(counter ? dealt * workers : 0) {}

  // Hides the atomic's latency. Call it late in a tile: a worker that drew early could hold two
  // tiles while another is idle.
  KILN_DEVICE void draw_ahead() {
    if (has_next_) return;
    has_next_ = true;
    if (base_ < all_dealt_) {
      base_ += workers_;
      if (base_ < all_dealt_) return;
      pdl_wait();
    }
    next_ = counter_ != nullptr ? count_relaxed(counter_) : ~0U;
  }

  KILN_DEVICE u32 take() {
    draw_ahead();
    has_next_ = false;
    return base_ + next_;
  }

  // The whole block calls this, and gets the first thread's ticket.
  KILN_DEVICE u32 take_for_block(u32& shared) {
    if (thread_index() == 0) shared = take();
    sync_block();  // It is written.
    const u32 ticket = shared;
    sync_block();  // All have read it.
    return ticket;
  }

 private:
  u32* counter_;
  u32 next_;
  bool has_next_;
  u32 workers_;
  u32 all_dealt_;
  u32 base_ = 0;
};

// Passes tickets from the first producer of a cluster to its other producers, and to the kReaders
// consumer warps of each block. It lies in shared memory.
template <int kCluster, int kReaders>
class TicketQueue {
  static constexpr int kDepth = 2;

 public:
  using Position = Ring<kDepth>;

  KILN_DEVICE static bool is_leader() { return block_index() % kCluster == 0; }

  KILN_DEVICE void init() {
    for (Barrier& barrier : full_) barrier_init(&barrier, 1);
    for (Barrier& barrier : empty_) barrier_init(&barrier, (kReaders + 1) * kCluster - 1);
  }

  // For the producer thread of each block. Only the leader's `tickets` are used.
  KILN_DEVICE u32 deal(Tickets& tickets, Position& position) {
    Barrier* full = &full_[position.stage];
    if (!is_leader()) {
      barrier_arrive_expecting(full, sizeof slots_[0]);
      return receive(position, /*takes_part=*/true);
    }
    const Bits<16> slot = {{tickets.take()}};
    barrier_wait(&empty_[position.stage], position.parity ^ 1);
    slots_[position.stage] = slot;
    barrier_arrive(full);
    if constexpr (kCluster > 1) {
      for (int rank = 1; rank < kCluster; ++rank)
        send_to_block(&slots_[position.stage], slot, full, rank);
    }
    position.next();
    return slot.words[0];
  }

  // For the producer thread, after its last ticket. It waits until no other block has yet to signal
  // this one, which may then exit.
  KILN_DEVICE void drain(Position position) {
    for (int i = 0; i < kDepth && is_leader(); ++i, position.next())
      barrier_wait(&empty_[position.stage], position.parity ^ 1);
  }

  // For a whole consumer warp. The shuffle proves to the compiler that the ticket is warp-uniform.
  KILN_DEVICE u32 read(Position& position) {
    return shuffle(receive(position, lane_index() == 0), 0);
  }

 private:
  KILN_DEVICE u32 receive(Position& position, bool takes_part) {
    u32 ticket = 0;
    if (takes_part) {
      barrier_wait(&full_[position.stage], position.parity);
      ticket = slots_[position.stage].words[0];
      if constexpr (kCluster == 1) {
        barrier_arrive(&empty_[position.stage]);
      } else {
        barrier_arrive_in_block(&empty_[position.stage], 0);
      }
    }
    position.next();
    return ticket;
  }

  Bits<16> slots_[kDepth];
  Barrier full_[kDepth];
  Barrier empty_[kDepth];  // Only the leader's are used.
};

}  // namespace kiln::device
