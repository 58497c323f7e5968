// The producer-consumer pipeline of a Hopper GEMM. One thread fills a ring of stages by TMA, and
// two warpgroups multiply them with wgmma. Each stage has a `full` and an `empty` mbarrier.
//
//   cooperative  the two warpgroups split each tile along M
//   ping-pong    they take alternate tiles, so one's epilogue overlaps the other's main loop
//
// In a cluster, a multicast load may fill the same stage of every block.
#pragma once

#include "templates/gemm/fragment.cuh"
#include "templates/gemm/stage.cuh"
#include "templates/gemm/tickets.cuh"
#include "templates/matrix_primitives.cuh"

namespace kiln::device {

// One wgmma covers a slab of 64 rows, 16 for each warp of the warpgroup, and 16 of K.
inline constexpr int kGroupWarps = 4;
inline constexpr int kSlabRows = kGroupWarps * kFragmentRows;
inline constexpr int kWgmmaK = 16;

// Warp specialisation for a block of kConsumers + 1 warpgroups, which start with equal shares of
// the registers. The last hands registers to the others, and its warps call produce(their index).
// The others call consume(their index).
template <int kConsumers, int kProducerRegisters, class Produce, class Consume>
KILN_DEVICE void specialise_warpgroups(Produce produce, Consume consume) {
  constexpr int kAllRegisters = 512 / (kConsumers + 1) / 8 * 8 * (kConsumers + 1);
  // The shuffle proves to the compiler that the branch is warp-uniform.
  const int warp = shuffle(warp_index(), 0);
  if (warp >= kConsumers * kGroupWarps) {
    setmaxnreg_dec<kProducerRegisters>();
    produce(warp - kConsumers * kGroupWarps);
  } else {
    setmaxnreg_inc<(kAllRegisters - kProducerRegisters) / kConsumers / 8 * 8>();
    consume(warp / kGroupWarps);
  }
}

template <class Spec>
class WarpgroupPipeline {
 public:
  static constexpr int kConsumers = 2;
  static constexpr int kGroupsPerTile = Spec::kPingPong ? 1 : kConsumers;
  using Queue = TicketQueue<Spec::kCluster, kConsumers * kGroupWarps>;

  // Call it on one thread, ahead of a barrier of the whole cluster.
  KILN_DEVICE static void init() {
    for (Barrier& barrier : shared().full) barrier_init(&barrier, 1);
    for (Barrier& barrier : shared().empty)
      barrier_init(&barrier, kGroupsPerTile * kGroupWarps * Spec::kCluster);
    for (Barrier& barrier : shared().ping_pong) barrier_init(&barrier, kGroupWarps);
    shared().queue.init();
  }

  // Used by one thread.
  class Producer {
   public:
    KILN_DEVICE explicit Producer(const Tickets& tickets) : tickets_(tickets) {}

    // The consumers get the same ones, in the same order.
    KILN_DEVICE u32 next_ticket() { return shared().queue.deal(tickets_, in_queue_); }

    // Waits until the next stage is empty, and has fetch(stage, barrier) issue the loads that fill
    // it. The tile has `steps_left`, counting this one. The loads may leave out `unused_bytes`.
    template <class Fetch>
    KILN_DEVICE void fill(int steps_left, Fetch fetch, int unused_bytes = 0) {
      if (steps_left <= 2 && Queue::is_leader()) tickets_.draw_ahead();
      Barrier* full = &shared().full[ring_.stage];
      barrier_wait(&shared().empty[ring_.stage], ring_.parity ^ 1);
      barrier_arrive_expecting(full, sizeof(Stage<Spec>) - unused_bytes);
      fetch(shared().stages[ring_.stage], full);
      ring_.next();
    }

    // In a cluster, call this last. It is a fault for a block to exit while a peer's arrival is
    // still on its way there, and a relaxed cluster barrier does not wait for those.
    KILN_DEVICE void drain() {
#pragma unroll 1
      for (int i = 0; i < Spec::kStages; ++i, ring_.next())
        barrier_wait(&shared().empty[ring_.stage], ring_.parity ^ 1);
      shared().queue.drain(in_queue_);
    }

   private:
    Ring<Spec::kStages> ring_;
    Tickets tickets_;
    typename Queue::Position in_queue_;
  };

  // Used by a warpgroup, which calls multiply() for every tile of the block, even in ping-pong.
  class Consumer {
   public:
    // A slab is as tall as a transposed operand's box is wide, so it starts at the same line of the
    // stage whether or not A is transposed.
    KILN_DEVICE explicit Consumer(int group)
        : group_(group),
          first_row_(Spec::kPingPong ? 0 : group * kSlabs * kSlabRows),
          a_(shared().stages[0].a.lines[first_row_], A::kBoxBytes),
          b_(shared().stages[0].b.lines, B::kBoxBytes) {}

    KILN_DEVICE u32 next_ticket() { return shared().queue.read(in_queue_); }

    // Computes one tile. For each of a warp's fragments, it calls prefetch(its first row in the
    // tile) during the main loop, and finish(fragment, that row, buffer) after it. `steps` is at
    // least 1.
    template <class Prefetch, class Finish>
    KILN_DEVICE void multiply(int steps, Prefetch prefetch, Finish finish) {
      if constexpr (Spec::kPingPong) {
        const int earlier = tiles_seen_++;
        if (earlier % 2 != group_) return ring_.skip(steps);
        // Waits for the other warpgroup's main loop. Running ahead of it, this one could mistake a
        // stage's phase from an earlier lap of the ring for its own.
        if (earlier > 0) barrier_wait(&shared().ping_pong[group_], (earlier - 1) / 2 % 2);
      }
      // The first step overwrites them. Left undefined, they make CUDA 12 serialise the wgmma.
      Accumulators acc[kSlabs] = {};
      multiply_steps(acc, steps, [&] {
#pragma unroll
        for (int slab = 0; slab < kSlabs; ++slab) prefetch(row_of(slab));
      });
      for_each_fragment(acc, [&](Accumulators& fragment, int slab) {
        finish(fragment, row_of(slab), shared().buffers[warp_index()]);
      });
    }

   private:
    using A = decltype(Stage<Spec>::a);
    using B = decltype(Stage<Spec>::b);
    using Accumulators = Fragment<Spec::kTileColumns>;
    static constexpr int kSlabs = Spec::kTileRows / kSlabRows / kGroupsPerTile;

    KILN_DEVICE int row_of(int slab) const {
      return first_row_ + slab * kSlabRows + warp_index() % kGroupWarps * kFragmentRows;
    }

    // One wgmma group stays in flight to keep the tensor cores busy, so each stage is released a
    // step late.
    template <class Prefetch>
    KILN_DEVICE void multiply_steps(Accumulators (&acc)[kSlabs], int steps, Prefetch prefetch) {
      // Late enough for the lines to stay cached, and staggered by warp to spread the traffic.
      const int prefetch_step = max(0, steps - 8 - 3 * warp_index());
      u32 previous = 0;
#pragma unroll 1
      for (int step = 0; step < steps; ++step, ring_.next()) {
        barrier_wait(&shared().full[ring_.stage], ring_.parity);
        multiply_stage(acc, step > 0);
        if (step == prefetch_step) prefetch();
        wgmma_wait<1>();
        if (step > 0) release(shared().empty[previous]);
        previous = ring_.stage;
      }
      if (Spec::kPingPong && lane_index() == 0) barrier_arrive(&shared().ping_pong[group_ ^ 1]);
      wgmma_wait<0>();
      release(shared().empty[previous]);
#pragma unroll
      for (Accumulators& slab : acc) wgmma_fence_accumulators(slab.sums);
    }

    KILN_DEVICE void multiply_stage(Accumulators (&acc)[kSlabs], bool adds) const {
      const WgmmaDescriptor a = a_ + ring_.stage * sizeof(Stage<Spec>);
      const WgmmaDescriptor b = b_ + ring_.stage * sizeof(Stage<Spec>);
      wgmma_fence();
#pragma unroll
      for (int depth = 0; depth < A::kDepth; depth += kWgmmaK) {
#pragma unroll
        for (int slab = 0; slab < kSlabs; ++slab) {
          wgmma<typename Spec::Element, Spec::kATransposed, Spec::kBTransposed>(
              acc[slab].sums, a + (slab * kSlabRows * kLineBytes + A::bytes_to(depth)),
              b + B::bytes_to(depth), adds || depth > 0);
        }
      }
      wgmma_commit();
    }

    KILN_DEVICE static void release(Barrier& empty) {
      if (lane_index() >= Spec::kCluster) return;
      if constexpr (Spec::kCluster == 1) {
        barrier_arrive(&empty);
      } else {
        barrier_arrive_in_block(&empty, lane_index());
      }
    }

    int group_;
    int first_row_;
    WgmmaDescriptor a_;  // This warpgroup's part of the first stage.
    WgmmaDescriptor b_;
    Ring<Spec::kStages> ring_;
    typename Queue::Position in_queue_;
    int tiles_seen_ = 0;
  };

 private:
  struct Shared {
    Stage<Spec> stages[Spec::kStages];
    WarpBuffer buffers[kConsumers * kGroupWarps];
    Barrier full[Spec::kStages];
    Barrier empty[Spec::kStages];  // Counts the whole cluster's consumers, because of multicast.
    Barrier ping_pong[kConsumers];
    Queue queue;
  };

  KILN_DEVICE static Shared& shared() { return *static_cast<Shared*>(dynamic_shared()); }
};

}  // namespace kiln::device
