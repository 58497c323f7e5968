// The main loop for Hopper: one thread feeds a ring of stages through the copy engine, and two
// warpgroups multiply them.
//
// The two either share each tile, or take tiles in turn, so that one's epilogue runs during the
// other's products. The blocks of a cluster work on the same columns, and each fetches part of B
// for all of them.
#pragma once

#include "templates/gemm/fragment.cuh"
#include "templates/gemm/pace.cuh"
#include "templates/gemm/stage.cuh"
#include "templates/gemm/tile_schedule.cuh"
#include "templates/matrix_primitives.cuh"

namespace kiln::device {

template <class Spec, class Epilogue>
class WarpgroupLoop {
 public:
  using Arguments = ProductWith<typename Epilogue::Arguments>;

  KILN_DEVICE static void run(const Arguments& arguments) {
    Shared& shared = *static_cast<Shared*>(dynamic_shared());
    if (thread_index() == 0) shared.init();
    sync_cluster();  // Every block's barriers are ready.
    release_next_kernel();
    if (thread_index() == 0) prefetch_first_tile(arguments.product);
    wait_for_previous_kernel();
    if (block_index() == 0 && thread_index() == 0) *arguments.product.next_pace = {};
    const bool needed = !Epilogue::is_needless(arguments);
    const TileSchedule<Spec> schedule(arguments.product);
    // Through a shuffle, so that the compiler knows that a warp takes one branch.
    const int group = shuffle(warp_index() / kGroupWarps, 0);
    if (group == kConsumers) {
      give_up_registers<kProducerRegisters>();
      if (needed && thread_index() == kConsumers * kGroupWarps * kWarpSize)
        produce(arguments.product, schedule, shared);
      sync_warp();
    } else {
      take_registers<kConsumerRegisters>();
      if (needed) consume(arguments, schedule, shared, group);
    }
    if constexpr (Spec::kCluster > 1) sync_cluster();  // No peer has more to send here.
  }

 private:
  static constexpr int kConsumers = 2;
  static constexpr int kGroupWarps = 4;
  static constexpr int kSlabRows = kGroupWarps * kFragmentRows;
  static constexpr int kGroupsPerTile = Spec::kTakeTurns ? 1 : kConsumers;
  static constexpr int kSlabs = Spec::kTileRows / kSlabRows / kGroupsPerTile;
  static constexpr int kProductDepth = 16;

  // The three warpgroups start with 168 each. Finding the steps of a masked tile takes more.
  static constexpr int kProducerRegisters = Spec::kMasked == Masked::kA ? 56 : 40;
  static constexpr int kConsumerRegisters = (3 * 168 - kProducerRegisters) / kConsumers;

  using Sums = Fragment<Spec::kTileColumns>;

  struct Shared {
    Stage<Spec> stages[Spec::kStages];
    WarpBuffer buffers[kConsumers * kGroupWarps];
    Barrier full[Spec::kStages];
    Barrier empty[Spec::kStages];  // In every block of the cluster, since a copy fills them all.
    Barrier turn[kConsumers];

    KILN_DEVICE void init() {
      for (Barrier& barrier : full) barrier_init(&barrier, 1);
      for (Barrier& barrier : empty)
        barrier_init(&barrier, kGroupsPerTile * kGroupWarps * Spec::kCluster);
      for (Barrier& barrier : turn) barrier_init(&barrier, kGroupWarps);
    }
  };

  // A warpgroup's part of the first stage.
  struct Operands {
    SharedOperand a;
    SharedOperand b;
  };

  struct Ring {
    u32 stage = 0;
    u32 parity = 0;

    KILN_DEVICE void next() {
      if (++stage == Spec::kStages) *this = {0, parity ^ 1};
    }

    KILN_DEVICE void skip(u32 steps) {
      *this = {(stage + steps) % Spec::kStages, parity ^ ((stage + steps) / Spec::kStages & 1)};
    }
  };

  KILN_DEVICE static void sync_cluster() {
    if constexpr (Spec::kCluster == 1) {
      sync_block();
    } else {
      cluster_arrive_relaxed();
      cluster_wait();
    }
  }

  // Each of kSharers blocks fetches its share of the lines of every box.
  template <int kSharers, class Staged>
  KILN_DEVICE static void fetch(Staged& staged, const TensorMap& map, int first_row, int step,
                                Barrier* full) {
    const int line = block_index() % kSharers * (Staged::kBoxLines / kSharers);
#pragma unroll
    for (int box = 0; box < Staged::kBoxes; ++box) {
      const auto [row, column] = Staged::corner(box, first_row, step);
      void* place = staged.lines[box * Staged::kBoxLines + line];
      if constexpr (kSharers == 1) {
        copy_box(place, map, row, column, full);
      } else {
        copy_box_to_cluster(place, map, row + line, column, full, kSharers);
      }
    }
  }

  KILN_DEVICE static void produce(const ProductArguments& product,
                                  const TileSchedule<Spec>& schedule, Shared& shared) {
    Ring ring;
    Pace<Spec::kPace> pace(product, block_index() % Spec::kCluster == 0);
    schedule.for_each([&](const Tile& tile) {
      if (tile.has_gaps) pace.leave();  // It no longer reads what the others do.
#pragma unroll 1
      for (int left = tile.steps, step = tile.first_step; left > 0; --left, ++step, ring.next()) {
        step = schedule.next_step(tile, step);
        pace.step();
        Barrier* full = &shared.full[ring.stage];
        barrier_wait(&shared.empty[ring.stage], ring.parity ^ 1);
        barrier_arrive_expecting(full, sizeof(Stage<Spec>));
        fetch<1>(shared.stages[ring.stage].a, product.a.map, tile.row, step, full);
        fetch<Spec::kCluster>(shared.stages[ring.stage].b, product.b.map, tile.column, step, full);
      }
    });
    pace.leave();
  }

  // With one tile down the rows, a block knows its first columns before it knows how many rows
  // there are. It fetches those into the L2 cache while the kernels ahead of it finish.
  KILN_DEVICE static void prefetch_first_tile(const ProductArguments& product) {
    using Staged = decltype(Stage<Spec>::b);
    for (int step = 0; step < Spec::kPrefetchedSteps; ++step) {
      const auto [row, column] = Staged::corner(0, block_index() * Spec::kTileColumns, step);
      prefetch_box(product.b.map, row, column);
    }
  }

  KILN_DEVICE static void consume(const Arguments& arguments, const TileSchedule<Spec>& schedule,
                                  Shared& shared, int group) {
    const int first_row = Spec::kTakeTurns ? 0 : group * kSlabs * kSlabRows;
    // Slabs are as tall as a transposed operand's boxes, so a slab starts at the same line in both.
    Stage<Spec>& first = shared.stages[0];
    const Operands operands{{first.a.lines[first_row], first.a.kBoxBytes},
                            {first.b.lines, first.b.kBoxBytes}};
    Ring ring;
    int tiles_seen = 0;
    schedule.for_each([&](const Tile& tile) {
      if constexpr (Spec::kTakeTurns) {
        const int earlier = tiles_seen++;
        if (earlier % 2 != group) return ring.skip(tile.steps);
        // Otherwise it could take a stage's parity from a lap ago for its own.
        if (earlier > 0) barrier_wait(&shared.turn[group], (earlier - 1) / 2 % 2);
      }
      const auto place = [&](int slab) {
        const int row =
            tile.row + first_row + slab * kSlabRows + warp_index() % kGroupWarps * kFragmentRows;
        return Place{row, tile.column, tile.split, schedule.rows()};
      };
      Sums sums[kSlabs];
      multiply_tile(sums, tile.steps, operands, ring, shared, group, [&] {
#pragma unroll
        for (int slab = 0; slab < kSlabs; ++slab) {
          if (place(slab).is_wanted()) Epilogue::prefetch(arguments, place(slab));
        }
      });
      for_each_fragment(sums, [&](Sums& fragment, int slab) {
        if (place(slab).is_wanted())
          Epilogue(arguments, place(slab)).run(fragment, shared.buffers[warp_index()]);
      });
    });
  }

  // A stage is released a step late, so that the tensor cores always have a group waiting.
  template <class Prefetch>
  KILN_DEVICE static void multiply_tile(Sums (&sums)[kSlabs], int steps, const Operands& operands,
                                        Ring& ring, Shared& shared, int group, Prefetch prefetch) {
    // Late enough for the cache to keep it, and a warp at a time to spread the traffic.
    const int prefetch_step = greater(0, steps - 8 - 3 * warp_index());
    u32 previous = 0;
#pragma unroll 1
    for (int step = 0; step < steps; ++step, ring.next()) {
      barrier_wait(&shared.full[ring.stage], ring.parity);
      multiply_stage(sums, operands, ring.stage, step > 0);
      if (step == prefetch_step) prefetch();
      warpgroup_wait<1>();
      if (step > 0) release(shared.empty[previous]);
      previous = ring.stage;
    }
    if (Spec::kTakeTurns && lane_index() == 0) barrier_arrive(&shared.turn[group ^ 1]);
    warpgroup_wait<0>();
    release(shared.empty[previous]);
#pragma unroll
    for (Sums& slab : sums) warpgroup_collect(slab.sums);
  }

  KILN_DEVICE static void multiply_stage(Sums (&sums)[kSlabs], const Operands& first, u32 stage,
                                         bool adds) {
    using A = decltype(Stage<Spec>::a);
    using B = decltype(Stage<Spec>::b);
    const SharedOperand a = first.a + stage * sizeof(Stage<Spec>);
    const SharedOperand b = first.b + stage * sizeof(Stage<Spec>);
    warpgroup_begin();
#pragma unroll
    for (int depth = 0; depth < A::kLine; depth += kProductDepth) {
#pragma unroll
      for (int slab = 0; slab < kSlabs; ++slab) {
        warpgroup_multiply<typename Spec::Element, Spec::kATransposed, Spec::kBTransposed>(
            sums[slab].sums, a + (slab * kSlabRows * kLineBytes + depth * A::kDepthBytes),
            b + depth * B::kDepthBytes, adds || depth > 0);
      }
    }
    warpgroup_commit();
  }

  KILN_DEVICE static void release(Barrier& empty) {
    if (lane_index() >= Spec::kCluster) return;
    if constexpr (Spec::kCluster == 1) {
      barrier_arrive(&empty);
    } else {
      barrier_arrive_in_block(&empty, lane_index());
    }
  }
};

}  // namespace kiln::device
