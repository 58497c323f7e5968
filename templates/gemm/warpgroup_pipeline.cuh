// Tiles of a product on Hopper: one thread feeds a ring of stages through the copy engine, and two
// warpgroups multiply them.
//
// The two either share each tile, or take tiles in turn, so that one's epilogue runs during the
// other's products. In a cluster, a copy may fill the same stage of every block.
#pragma once

#include "templates/gemm/fragment.cuh"
#include "templates/gemm/stage.cuh"
#include "templates/matrix_primitives.cuh"

namespace kiln::device {

inline constexpr int kGroupWarps = 4;
inline constexpr int kSlabRows = kGroupWarps * kFragmentRows;
inline constexpr int kGemmDepth = 16;

// Divides a block of kConsumers + 1 warpgroups, which start with equal shares of the registers. The
// first warp of the last calls produce(), and the other warpgroups consume(their number).
template <int kConsumers, int kProducerRegisters, class Produce, class Consume>
KILN_DEVICE void specialise_warpgroups(Produce produce, Consume consume) {
  constexpr int kAllRegisters = 512 / (kConsumers + 1) / 8 * 8 * (kConsumers + 1);
  // Through a shuffle, so that the compiler knows that a warp takes one branch.
  const int warp = shuffle(warp_index(), 0);
  if (warp >= kConsumers * kGroupWarps) {
    give_up_registers<kProducerRegisters>();
    if (warp == kConsumers * kGroupWarps) produce();
  } else {
    take_registers<(kAllRegisters - kProducerRegisters) / kConsumers / 8 * 8>();
    consume(warp / kGroupWarps);
  }
}

template <class Spec>
class WarpgroupPipeline {
 public:
  static constexpr int kConsumers = 2;
  static constexpr int kGroupsPerTile = Spec::kPingPong ? 1 : kConsumers;

  // On one thread, ahead of a barrier of the whole cluster.
  KILN_DEVICE static void init() {
    for (Barrier& barrier : shared().full) barrier_init(&barrier, 1);
    for (Barrier& barrier : shared().empty)
      barrier_init(&barrier, kGroupsPerTile * kGroupWarps * Spec::kCluster);
    for (Barrier& barrier : shared().turn) barrier_init(&barrier, kGroupWarps);
  }

  // For one thread.
  class Producer {
   public:
    // Waits for the next stage, and has fetch(stage, barrier) start the copies that fill it.
    template <class Fetch>
    KILN_DEVICE void fill(Fetch fetch) {
      Barrier* full = &shared().full[ring_.stage];
      barrier_wait(&shared().empty[ring_.stage], ring_.parity ^ 1);
      barrier_arrive_expecting(full, sizeof(Stage<Spec>));
      fetch(shared().stages[ring_.stage], full);
      ring_.next();
    }

   private:
    Ring<Spec::kStages> ring_;
  };

  // For a warpgroup, which passes it every tile of the block.
  class Consumer {
   public:
    // Slabs are as tall as a transposed operand's boxes, so a slab starts at the same line in both.
    KILN_DEVICE explicit Consumer(int group)
        : group_(group),
          first_row_(Spec::kPingPong ? 0 : group * kSlabs * kSlabRows),
          a_(shared().stages[0].a.lines[first_row_], A::kBoxBytes),
          b_(shared().stages[0].b.lines, B::kBoxBytes) {}

    // For each of a warp's fragments, it calls prefetch(its first row in the tile) during the
    // products, and finish(fragment, that row, buffer) after them. There is at least one step.
    template <class Prefetch, class Finish>
    KILN_DEVICE void multiply(int steps, Prefetch prefetch, Finish finish) {
      if constexpr (Spec::kPingPong) {
        const int earlier = tiles_seen_++;
        if (earlier % 2 != group_) return ring_.skip(steps);
        // Otherwise it could take a stage's parity from a lap ago for its own.
        if (earlier > 0) barrier_wait(&shared().turn[group_], (earlier - 1) / 2 % 2);
      }
      // The first step overwrites them. Left undefined, they make CUDA 12 serialise the wgmma.
      Sums sums[kSlabs] = {};
      multiply_steps(sums, steps, [&] {
#pragma unroll
        for (int slab = 0; slab < kSlabs; ++slab) prefetch(row_of(slab));
      });
      for_each_fragment(sums, [&](Sums& fragment, int slab) {
        finish(fragment, row_of(slab), shared().buffers[warp_index()]);
      });
    }

   private:
    using A = decltype(Stage<Spec>::a);
    using B = decltype(Stage<Spec>::b);
    using Sums = Fragment<Spec::kTileColumns>;
    static constexpr int kSlabs = Spec::kTileRows / kSlabRows / kGroupsPerTile;

    KILN_DEVICE int row_of(int slab) const {
      return first_row_ + slab * kSlabRows + warp_index() % kGroupWarps * kFragmentRows;
    }

    // A stage is released a step late, so that the tensor cores always have a group waiting.
    template <class Prefetch>
    KILN_DEVICE void multiply_steps(Sums (&sums)[kSlabs], int steps, Prefetch prefetch) {
      // Late enough for the cache to keep it, and a warp at a time to spread the traffic.
      const int prefetch_step = max(0, steps - 8 - 3 * warp_index());
      u32 previous = 0;
#pragma unroll 1
      for (int step = 0; step < steps; ++step, ring_.next()) {
        barrier_wait(&shared().full[ring_.stage], ring_.parity);
        multiply_stage(sums, step > 0);
        if (step == prefetch_step) prefetch();
        wgmma_wait<1>();
        if (step > 0) release(shared().empty[previous]);
        previous = ring_.stage;
      }
      if (Spec::kPingPong && lane_index() == 0) barrier_arrive(&shared().turn[group_ ^ 1]);
      wgmma_wait<0>();
      release(shared().empty[previous]);
#pragma unroll
      for (Sums& slab : sums) warpgroup_collect(slab.sums);
    }

    KILN_DEVICE void multiply_stage(Sums (&sums)[kSlabs], bool adds) const {
      const SharedOperand a = a_ + ring_.stage * sizeof(Stage<Spec>);
      const SharedOperand b = b_ + ring_.stage * sizeof(Stage<Spec>);
      wgmma_fence();
#pragma unroll
      for (int depth = 0; depth < A::kDepth; depth += kGemmDepth) {
#pragma unroll
        for (int slab = 0; slab < kSlabs; ++slab) {
          wgmma<typename Spec::Element, Spec::kATransposed, Spec::kBTransposed>(
              sums[slab].sums, a + (slab * kSlabRows * kLineBytes + A::bytes_to(depth)),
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
    SharedOperand a_;  // This warpgroup's part of the first stage.
    SharedOperand b_;
    Ring<Spec::kStages> ring_;
    int tiles_seen_ = 0;
  };

 private:
  struct Shared {
    Stage<Spec> stages[Spec::kStages];
    WarpBuffer buffers[kConsumers * kGroupWarps];
    Barrier full[Spec::kStages];
    Barrier empty[Spec::kStages];  // In every block of the cluster, since a copy fills them all.
    Barrier turn[kConsumers];
  };

  KILN_DEVICE static Shared& shared() { return *static_cast<Shared*>(dynamic_shared()); }
};

}  // namespace kiln::device
