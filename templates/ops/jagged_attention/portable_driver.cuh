// Runs a pass on any GPU, in fp32 or at any alignment: all threads copy, one step ahead, and each
// warp multiplies its own rows.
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
      sync_block();  // The ticket is there.
      if (!finder.find(arguments, shared().ticket, job)) return;
      work(arguments, job);
      sync_block();  // Everyone has left the tiles, and has read the ticket.
    }
  }

 private:
  static constexpr int kStages = 2;

  struct Shared {
    OwnTiles<Spec> own;
    OtherTiles<Spec> others[kStages];
    WarpBuffer buffers[Spec::kThreads / kWarpSize];
    StepRowStats<Spec> facts[kStages];
    u32 ticket;
  };
  static_assert(sizeof(Shared) <= Spec::kSharedBytes);

  KILN_DEVICE static Shared& shared() { return *static_cast<Shared*>(dynamic_shared()); }

  // As tiles.cuh describes. Products end at once, and a barrier of the block follows each step.
  struct Operands {
    int stage;

    template <int kNumber>
    KILN_DEVICE void start_scores(Fragment<Spec::kStepRows>& scores) const {
      scores = {};
      multiply_staged<1>(&scores, tile_of<kNumber>(shared().own), warp_index() * kFragmentRows,
                         tile_of<kNumber>(shared().others[stage]));
    }

    template <int kNumber, class Sums>
    KILN_DEVICE void start_sum(Sums& sums, Fragment<Spec::kStepRows>& weights) const {
      multiply_held(sums, weights, tile_of<kNumber>(shared().others[stage]).transposed());
    }

    KILN_DEVICE const StepRowStats<Spec>& facts() const { return shared().facts[stage]; }
    KILN_DEVICE void finish_scores(auto&... /*scores*/) const {}
    KILN_DEVICE void finish_sums(auto&... /*sums*/) const {}
    KILN_DEVICE void await_second() const {}
    template <int kNumber>
    KILN_DEVICE void release() const {}
  };

  KILN_DEVICE static void work(const AttentionArguments& arguments, const Job& job) {
    const int row = job.position + warp_index() * kFragmentRows;
    const Span seen = job.seen_from(arguments.band, row, kFragmentRows);
    Pass pass(arguments, job, row);
    Steps<Spec> steps(arguments, job);
    if (job.position < job.own.length) fetch_own(arguments, job);
    Step step = {-1};
    int stage = 0;
#pragma unroll 1
    do {
      const Step next = steps.next();
      if (next.exists()) fetch_other(arguments, job, next, stage ^ 1);
      if (step.exists() && step.meets(seen, Spec::kStepRows)) {
        Operands operands{stage};
        pass.take(step, operands);
      }
      wait_for_copies();
      sync_block();  // The next stage is whole, and everyone has left this one.
      step = next;
      stage ^= 1;
    } while (step.exists());
    pass.finish(shared().buffers[warp_index()]);
  }

  KILN_DEVICE static void fetch_own(const AttentionArguments& arguments, const Job& job) {
    const TileView excerpt = own_excerpt(job, job.position, job.own.length);
    fetch_units<Spec>(shared().own.first, arguments.own[0].grid, excerpt);
    if constexpr (Spec::kOwnOperands == 2)
      fetch_units<Spec>(shared().own.second, arguments.own[1].grid, excerpt);
  }

  KILN_DEVICE static void fetch_other(const AttentionArguments& arguments, const Job& job,
                                      const Step& step, int stage) {
    const TileView excerpt = other_excerpt<Spec>(arguments, job, step);
    fetch_units<Spec>(shared().others[stage].first, arguments.other[0].grid, excerpt);
    fetch_units<Spec>(shared().others[stage].second, arguments.other[1].grid, excerpt);
    for (int i = thread_index(); Spec::kOwnsKeys && i < Spec::kStepRows; i += Spec::kThreads) {
      shared().facts[stage].set(i, RowStats::of<Spec>(arguments, excerpt.corner.row + i,
                                                      excerpt.end_row, step.query_head));
    }
  }
};

}  // namespace kiln::device
