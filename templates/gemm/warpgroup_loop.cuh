// The Hopper GEMM main loop: persistent and warp-specialised, with TMA and wgmma.
//
//   warpgroups 0 and 1  consumers: wgmma over each stage, and then the epilogue
//   warpgroup 2         producer: one thread draws tiles, and issues the TMA loads of A and B
//
// The blocks of a cluster take tiles that are adjacent in M, so they share B: each loads a part of
// it and multicasts that to all. With programmatic dependent launch, the set-up overlaps the
// previous kernel. The pipeline itself is in warpgroup_pipeline.cuh.
#pragma once

#include "templates/gemm/pace.cuh"
#include "templates/gemm/tile_schedule.cuh"
#include "templates/gemm/warpgroup_pipeline.cuh"

namespace kiln::device {

template <class Spec, class Epilogue>
class WarpgroupLoop {
 public:
  using Arguments = GemmWith<typename Epilogue::Arguments>;

  KILN_DEVICE static void run(const Arguments& arguments) {
    if (thread_index() == 0) Pipeline::init();
    sync_cluster();  // Every block's barriers are ready.
    if (thread_index() == 0 && !is_early(arguments.gemm)) prefetch_first_tile(arguments.gemm);
    begin_gemm(arguments.gemm, is_early(arguments.gemm));
    const bool needed = !Epilogue::is_needless(arguments);
    // Producer and consumers each build their own schedule, as a shared one would be spilled.
    specialise_warpgroups<Pipeline::kConsumers, kProducerRegisters>(
        [&](int warp) {
          if (warp > 0) return;
          const TileSchedule<Spec> schedule(arguments.gemm);
          if (needed && lane_index() == 0) produce(arguments.gemm, schedule);
          sync_warp();
        },
        [&](int group) {
          if (needed) consume(arguments, TileSchedule<Spec>(arguments.gemm), group);
        });
    if constexpr (Spec::kCluster > 1) sync_cluster();  // Peers may still be signalling this block.
    end_gemm(arguments.gemm, is_early(arguments.gemm));
  }

 private:
  using Pipeline = WarpgroupPipeline<Spec>;

  // The producer needs more registers to walk a mask on A.
  static constexpr int kProducerRegisters = Spec::kMasked == Masked::kA ? 56 : 40;

  KILN_DEVICE static bool is_early(const GemmArguments& gemm) {
    return Spec::kMayStartEarly && gemm.early_tiles > 0;
  }

  KILN_DEVICE static void sync_cluster() {
    if constexpr (Spec::kCluster == 1) {
      sync_block();
    } else {
      cluster_arrive_relaxed();
      cluster_wait();
    }
  }

  // Each of kSharers blocks loads its share of the lines of every box, and multicasts it.
  template <int kSharers, bool kIsReadOnce = false, class Staged>
  KILN_DEVICE static void fetch(Staged& staged, const TensorMap& map, int first_row, int step,
                                Barrier* full) {
    const int line = block_index() % kSharers * (Staged::kBoxLines / kSharers);
#pragma unroll
    for (int box = 0; box < Staged::kBoxes; ++box) {
      const auto [row, column] = Staged::corner(box, first_row, step);
      void* destination = staged.lines[box * Staged::kBoxLines + line];
      if constexpr (kSharers == 1 && kIsReadOnce) {
        tma_load_streaming(destination, map, row, column, full);
      } else if constexpr (kSharers == 1) {
        tma_load(destination, map, row, column, full);
      } else {
        tma_load_multicast(destination, map, row + line, column, full, kSharers);
      }
    }
  }

  KILN_DEVICE static void produce(const GemmArguments& gemm, const TileSchedule<Spec>& schedule) {
    typename Pipeline::Producer producer(schedule.tickets());
    Pace<Spec::kPace> pace(gemm.counters, Pipeline::Queue::is_leader() && !is_early(gemm));
    const int unused_bytes = Spec::kFewRows ? (Spec::kTileRows - gemm.a_box_rows) * kLineBytes : 0;
    const auto next_ticket = [&] { return producer.next_ticket(); };
    schedule.for_each(next_ticket, [&](const Tile& tile) {
      if (tile.has_gaps) pace.leave();  // Skipping steps puts it out of step with the others.
#pragma unroll 1
      for (int left = tile.steps, step = tile.first_step; left > 0; --left, ++step) {
        step = schedule.next_step(tile, step);
        pace.step();
        producer.fill(
            left,
            [&](Stage<Spec>& stage, Barrier* full) {
              fetch<1>(stage.a, gemm.a.map, tile.row, step, full);
              fetch<Spec::kCluster, Spec::kFewRows>(stage.b, gemm.b.map, tile.column, step, full);
            },
            unused_bytes);
      }
    });
    pace.leave();
    if constexpr (Spec::kCluster > 1) producer.drain();
  }

  // If M fits in one tile, the first wave's tiles of B are known before the previous kernel has
  // written M. Each block prefetches one into L2 while the kernels ahead of it finish.
  KILN_DEVICE static void prefetch_first_tile(const GemmArguments& gemm) {
    using Staged = decltype(Stage<Spec>::b);
    for (int step = 0; step < Spec::kPrefetchedSteps; ++step) {
      const auto [row, column] = Staged::corner(0, block_index() * Spec::kTileColumns, step);
      tma_prefetch(gemm.b.map, row, column);
    }
  }

  KILN_DEVICE static void consume(const Arguments& arguments, const TileSchedule<Spec>& schedule,
                                  int group) {
    typename Pipeline::Consumer consumer(group);
    bool has_waited = !is_early(arguments.gemm);
    const auto next_ticket = [&] { return consumer.next_ticket(); };
    schedule.for_each(next_ticket, [&](const Tile& tile) {
      const auto coord = [&](int row) {
        return FragmentCoord{tile.row + row, tile.column, tile.split, schedule.rows()};
      };
      const auto prefetch = [&](int row) {
        if (has_waited && coord(row).is_wanted()) Epilogue::prefetch(arguments, coord(row));
      };
      const auto finish = [&](Fragment<Spec::kTileColumns>& fragment, int row, WarpBuffer& buffer) {
        if (!has_waited) pdl_wait();
        has_waited = true;
        if (coord(row).is_wanted()) Epilogue(arguments, coord(row)).run(fragment, buffer);
      };
      consumer.multiply(tile.steps, prefetch, finish);
    });
  }
};

}  // namespace kiln::device
