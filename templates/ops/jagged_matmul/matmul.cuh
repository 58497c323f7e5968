// A persistent grouped GEMM with one group per segment. Tile says which dimension is ragged:
//
//   RowTile         M    out[rows of s] = A[rows of s] * B[s] + bias
//   ContractedTile  K    out[s] = A[rows of s]^T * B[rows of s], with split-K
//
// Each block draws tickets, and derives its kTileRows x kTileColumns tiles from them and from the
// offsets, which the host never reads. On Hopper it uses warp specialisation: one producer thread
// loads stages by TMA, and two consumer warpgroups run wgmma and the epilogue. In the portable
// pipeline, every warp both loads and multiplies.
#pragma once

#include "templates/gemm/portable_pipeline.cuh"
#include "templates/gemm/warpgroup_pipeline.cuh"
#include "templates/ops/jagged_matmul/contracted_tiles.cuh"
#include "templates/ops/jagged_matmul/row_tiles.cuh"

namespace kiln::device {

template <class Spec, class Tile>
class Matmul {
 public:
  using Arguments = MatmulArguments;

  KILN_DEVICE static void run(const Arguments& arguments) {
    if (arguments.merges) check_segments<Spec::kThreads>(arguments);
    if constexpr (Spec::kWarpgroups) {
      using Pipeline = WarpgroupPipeline<Spec>;
      if (thread_index() == 0) Pipeline::init();
      sync_block();  // The barriers are ready.
      specialise_warpgroups<Pipeline::kConsumers, kProducerRegisters>(
          [&](int warp) {
            if (warp == 0) produce(arguments);
          },
          [&](int group) { consume(arguments, group); });
    } else {
      multiply_portably(arguments);
    }
  }

 private:
  static constexpr int kProducerRegisters = 56;

  KILN_DEVICE static auto finisher(const Tile& tile) {
    return [&](Fragment<Spec::kTileColumns>& fragment, int row, WarpBuffer& buffer) {
      tile.finish(fragment, row, buffer);
    };
  }

  KILN_DEVICE static void produce(const Arguments& arguments) {
    typename WarpgroupPipeline<Spec>::Producer producer({arguments.tickets, block_index()});
    const auto next_ticket = [&] {
      return shuffle(lane_index() == 0 ? producer.next_ticket() : 0, 0);
    };
    Tile::for_each(arguments, next_ticket, [&](Tile& tile) {
#pragma unroll 1
      for (int left = tile.steps(); left > 0 && lane_index() == 0; --left) {
        tile.next_step([&](const TileView& a, const TileView& b) {
          producer.fill(left, [&](Stage<Spec>& stage, Barrier* full) {
            tma_load_tile</*kPacked=*/true>(stage.a, arguments.a, a, full);
            tma_load_tile</*kPacked=*/Spec::kContracts>(stage.b, arguments.b, b, full);
          });
        });
      }
      sync_warp();
    });
  }

  KILN_DEVICE static void consume(const Arguments& arguments, int group) {
    typename WarpgroupPipeline<Spec>::Consumer consumer(group);
    const auto next_ticket = [&] { return consumer.next_ticket(); };
    Tile::for_each(arguments, next_ticket, [&](Tile& tile) {
      consumer.multiply(tile.steps(), [](int /*row*/) {}, finisher(tile));
    });
  }

  KILN_DEVICE static void multiply_portably(const Arguments& arguments) {
    PortablePipeline<Spec> pipeline({arguments.tickets, block_index()});
    const auto next_ticket = [&] { return pipeline.next_ticket(); };
    Tile::for_each(arguments, next_ticket, [&](Tile& tile) {
      const auto fetch = [&](Stage<Spec>& stage) {
        tile.next_step([&](const TileView& a, const TileView& b) {
          copy_tile<Spec>(stage.a, arguments.a.grid, a);
          copy_tile<Spec>(stage.b, arguments.b.grid, b);
        });
      };
      pipeline.multiply(tile.steps(), fetch, finisher(tile));
    });
  }
};

template <class Spec>
using RowMatmul = Matmul<Spec, RowTile<Spec>>;

template <class Spec>
using ContractedMatmul = Matmul<Spec, ContractedTile<Spec>>;

}  // namespace kiln::device
