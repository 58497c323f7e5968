// The attention main loop for any GPU, dtype and alignment, in the style of FlashAttention-2.
//
// A persistent block draws a job and loads its kTileRows resident rows. It then streams tiles of
// kStepRows rows through a double buffer: all threads copy the next tile, by cp.async if it is
// aligned, while each warp runs the pass on its 16 resident rows, by mma or for fp32 by FMAs.
#pragma once

#include "templates/ops/jagged_attention/tiles.cuh"

namespace kiln::device {

template <class Spec, class Pass>
class PortableDriver {
 public:
  KILN_DEVICE static void run(const AttentionArguments& arguments) {
    JobFinder<Spec> finder;
#pragma unroll 1
    for (Job job;;) {
      if (thread_index() == 0) shared().ticket = count_relaxed(arguments.tickets);
      sync_block();  // Thread 0 has written the ticket.
      if (!finder.find(arguments, shared().ticket, job)) return;
      work(arguments, job);
      sync_block();  // Every thread is done with the tiles and the ticket.
    }
  }

 private:
  static constexpr int kStages = 2;

  struct Shared {
    ResidentTiles<Spec> resident;
    StreamedTiles<Spec> streamed[kStages];
    WarpBuffer buffers[Spec::kThreads / kWarpSize];
    StepRowStats<Spec> row_stats[kStages];
    u32 ticket;
  };
  static_assert(sizeof(Shared) <= Spec::kSharedBytes);

  KILN_DEVICE static Shared& shared() { return *static_cast<Shared*>(dynamic_shared()); }

  // The interface of tiles.cuh. These GEMMs are synchronous and a block barrier follows each step,
  // so there is nothing to wait for or release.
  struct Operands {
    int stage;

    template <int kNumber>
    KILN_DEVICE void start_scores(Fragment<Spec::kStepRows>& scores) const {
      scores = {};
      warp_gemm_ss<1>(&scores, tile_of<kNumber>(shared().resident), warp_index() * kFragmentRows,
                      tile_of<kNumber>(shared().streamed[stage]));
    }

    template <int kNumber, class Accumulators>
    KILN_DEVICE void start_accumulate(Accumulators& accumulators,
                                      Fragment<Spec::kStepRows>& weights) const {
      warp_gemm_rs(accumulators, weights, tile_of<kNumber>(shared().streamed[stage]).transposed());
    }

    KILN_DEVICE const StepRowStats<Spec>& row_stats() const { return shared().row_stats[stage]; }
    KILN_DEVICE void finish_scores(auto&... /*scores*/) const {}
    KILN_DEVICE void finish_accumulate(auto&... /*accumulators*/) const {}
    KILN_DEVICE void await_second() const {}
    template <int kNumber>
    KILN_DEVICE void release() const {}
  };

  KILN_DEVICE static void work(const AttentionArguments& arguments, const Job& job) {
    const int row = job.position + warp_index() * kFragmentRows;
    const Span seen = job.seen_from(arguments.window, row, kFragmentRows);
    Pass pass(arguments, job, row);
    StepIterator<Spec> steps(arguments, job);
    if (job.position < job.resident.length) fetch_resident(arguments, job);
    Step step = {-1};
    int stage = 0;
#pragma unroll 1
    do {
      const Step next = steps.next();
      if (next.exists()) fetch_streamed(arguments, job, next, stage ^ 1);
      if (step.exists() && step.meets(seen, Spec::kStepRows)) {
        Operands operands{stage};
        pass.take(step, operands);
      }
      wait_for_copies();
      sync_block();  // The next stage is loaded, and every thread is done with this one.
      step = next;
      stage ^= 1;
    } while (step.exists());
    pass.finish(shared().buffers[warp_index()]);
  }

  KILN_DEVICE static void fetch_resident(const AttentionArguments& arguments, const Job& job) {
    const TileView view = resident_view(job, job.position, job.resident.length);
    copy_tile<Spec>(shared().resident.first, arguments.resident[0].grid, view);
    if constexpr (Spec::kResidentOperands == 2)
      copy_tile<Spec>(shared().resident.second, arguments.resident[1].grid, view);
  }

  KILN_DEVICE static void fetch_streamed(const AttentionArguments& arguments, const Job& job,
                                         const Step& step, int stage) {
    const TileView view = streamed_view<Spec>(arguments, job, step);
    copy_tile<Spec>(shared().streamed[stage].first, arguments.streamed[0].grid, view);
    copy_tile<Spec>(shared().streamed[stage].second, arguments.streamed[1].grid, view);
    for (int i = thread_index(); Spec::kKeysResident && i < Spec::kStepRows; i += Spec::kThreads) {
      shared().row_stats[stage].set(
          i, RowStats::of<Spec>(arguments, view.corner.row + i, view.end_row, step.query_head));
    }
  }
};

}  // namespace kiln::device
