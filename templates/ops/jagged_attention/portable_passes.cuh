// Attention's main loop for any GPU, dtype and alignment, in the style of FlashAttention-2.
//
// A persistent block draws a job and loads its kTileRows resident rows. It then streams tiles of
// kStepRows rows through a double buffer: all threads copy the next tile, by cp.async if it is
// aligned, while each warp multiplies its slab of resident rows, by mma or for fp32 by FMAs. A slab
// is one or two fragments, and two share each load of a streamed operand.
#pragma once

#include "templates/ops/jagged_attention/backward.cuh"
#include "templates/ops/jagged_attention/bands.cuh"
#include "templates/ops/jagged_attention/forward.cuh"

namespace kiln::device {

// What one warp does in a job, whichever the pass.
template <class Spec>
class PortableSlab {
 protected:
  static constexpr int kFragments = Spec::kSlabRows / kFragmentRows;
  using Scores = Fragment<Spec::kStepRows>;

  KILN_DEVICE PortableSlab(const AttentionArguments& arguments, const Job& job)
      : arguments_(arguments), job_(job) {}

  // Not a loop: one too long to unroll would put the accumulators in local memory.
  template <class Visit>
  KILN_DEVICE static void each_fragment(Visit visit) {
    visit(0);
    if constexpr (kFragments == 2) visit(1);
  }

  KILN_DEVICE int row(int fragment) const {
    return job_.position + warp_index() * Spec::kSlabRows + fragment * kFragmentRows;
  }

  KILN_DEVICE ScoreBlock<Spec> block(int fragment, const Step& step) const {
    return {arguments_, job_, row(fragment), warp_index(), step};
  }

  // scores += resident[kNumber] * streamed[kNumber]^T
  template <int kNumber>
  KILN_DEVICE static void multiply(Scores* scores, ResidentTiles<Spec>& resident,
                                   StreamedTiles<Spec>& streamed) {
    warp_gemm_ss<kFragments>(scores, tile_of<kNumber>(resident), warp_index() * Spec::kSlabRows,
                             tile_of<kNumber>(streamed));
  }

  const AttentionArguments& arguments_;
  const Job& job_;
};

template <class Spec>
class ForwardSlab : PortableSlab<Spec> {
  using Base = PortableSlab<Spec>;
  using Base::arguments_, Base::job_, Base::kFragments, Base::row;

 public:
  KILN_DEVICE ForwardSlab(const AttentionArguments& arguments, const Job& job)
      : Base(arguments, job) {
    Base::each_fragment([&](int i) { softmax_[i] = TileSoftmax<Spec>(arguments, job, row(i)); });
  }

  KILN_DEVICE void take(const Step& step, ResidentTiles<Spec>& resident,
                        StreamedTiles<Spec>& streamed, const StepRowStats<Spec>& /*row_stats*/) {
    typename Base::Scores scores[kFragments] = {};
    Base::template multiply<0>(scores, resident, streamed);
    Base::each_fragment([&](int i) {
      const ScoreBlock<Spec> block = this->block(i, step);
      const auto tops = softmax_[i].prepare(block, scores[i]);
      softmax_[i].weigh(arguments_, block, tops, scores[i], out_[i], [] {});
    });
    warp_gemm_rs<kFragments>(out_, scores, streamed.second.transposed());
  }

  KILN_DEVICE void finish(WarpBuffer& buffer) {
    Base::each_fragment(
        [&](int i) { softmax_[i].finish(arguments_, job_, row(i), out_[i], buffer); });
  }

 private:
  TileSoftmax<Spec> softmax_[kFragments];
  Fragment<Spec::kValueSize> out_[kFragments] = {};
};

template <class Spec>
class BackwardSlab : PortableSlab<Spec> {
  using Base = PortableSlab<Spec>;
  using Base::arguments_, Base::job_, Base::kFragments, Base::row;

 public:
  KILN_DEVICE BackwardSlab(const AttentionArguments& arguments, const Job& job)
      : Base(arguments, job) {
    Base::each_fragment(
        [&](int i) { softmax_[i] = SoftmaxGradient<Spec>(arguments, job, row(i)); });
  }

  KILN_DEVICE void take(const Step& step, ResidentTiles<Spec>& resident,
                        StreamedTiles<Spec>& streamed, const StepRowStats<Spec>& row_stats) {
    typename Base::Scores weights[kFragments] = {};
    typename Base::Scores gradients[kFragments] = {};
    Base::template multiply<0>(weights, resident, streamed);
    if constexpr (kGivesDqOrDk<Spec>) Base::template multiply<1>(gradients, resident, streamed);
    Base::each_fragment([&](int i) {
      softmax_[i].differentiate(arguments_, this->block(i, step), row_stats, weights[i],
                                gradients[i], [] {});
    });
    if constexpr (Spec::kGivesDv)
      warp_gemm_rs<kFragments>(dv_, weights, streamed.second.transposed());
    if constexpr (kGivesDqOrDk<Spec>)
      warp_gemm_rs<kFragments>(dq_or_dk_, gradients, streamed.first.transposed());
  }

  KILN_DEVICE void finish(WarpBuffer& buffer) {
    Base::each_fragment([&](int i) {
      write_gradients<Spec>(arguments_, job_, row(i), dq_or_dk_[i], dv_[i], buffer);
    });
  }

 private:
  SoftmaxGradient<Spec> softmax_[kFragments];
  Fragment<Spec::kHeadSize> dq_or_dk_[kFragments] = {};
  Fragment<Spec::kValueSize> dv_[kFragments] = {};
};

template <class Spec, class Slab>
class PortablePass {
 public:
  using Arguments = AttentionArguments;

  KILN_DEVICE static void run(const Arguments& arguments) {
    const auto draw = [&] { return thread_index() == 0 ? count_relaxed(arguments.tickets) : 0; };
    JobFinder<Spec> finder;
    u32 ticket = draw();
#pragma unroll 1
    for (Job job;;) {
      if (thread_index() == 0) shared().ticket = ticket;
      sync_block();  // Thread 0 has written the ticket, and all are done with the last job.
      if (!finder.find(arguments, shared().ticket, job)) break;
      Slab slab(arguments, job);
      stream(arguments, job, slab);
      ticket = draw();  // Early, so that writing the results hides its latency.
      slab.finish(reinterpret_cast<WarpBuffer*>(&shared().resident)[warp_index()]);
    }
    if constexpr (Spec::kIsForward) pdl_wait();  // It may have started beside the decode pass.
  }

 private:
  static constexpr int kStages = 2;

  struct Shared {
    ResidentTiles<Spec> resident;  // Afterwards, the warps' buffers.
    StreamedTiles<Spec> streamed[kStages];
    StepRowStats<Spec> row_stats[kStages];
    u32 ticket;
  };
  static_assert(sizeof(Shared) <= Spec::kSharedBytes);
  static_assert(sizeof(Shared::resident) >= Spec::kThreads / kWarpSize * sizeof(WarpBuffer));

  KILN_DEVICE static Shared& shared() { return *static_cast<Shared*>(dynamic_shared()); }

  KILN_DEVICE static void stream(const Arguments& arguments, const Job& job, Slab& slab) {
    StepIterator<Spec> steps(arguments, job);
    if (job.position < job.resident.length) fetch_resident(arguments, job);
    Step step = {};
    int stage = 0;
#pragma unroll 1
    do {
      Step next = steps.next();
      const RowStats row_stats = fetch_streamed(arguments, job, next, stage ^ 1);
      if (step.has(Step::kMet, warp_index()))
        slab.take(step, shared().resident, shared().streamed[stage], shared().row_stats[stage]);
      if (Spec::kKeysResident && thread_index() < Spec::kStepRows)
        shared().row_stats[stage ^ 1].set(thread_index(), row_stats);
      wait_for_copies();
      sync_block();  // The next stage is loaded, and every thread is done with this one.
      step = next;
      stage ^= 1;
    } while (step.has(Step::kExists));
  }

  KILN_DEVICE static void fetch_resident(const Arguments& arguments, const Job& job) {
    const TileView view = resident_view(job, job.position, job.resident.length);
    copy_tile<Spec>(shared().resident.first, arguments.resident[0].grid, view);
    if constexpr (Spec::kResidentOperands == 2)
      copy_tile<Spec>(shared().resident.second, arguments.resident[1].grid, view);
  }

  // In a keys pass, it returns the row stats of this thread's query, to be staged once they arrive.
  KILN_DEVICE static RowStats fetch_streamed(const Arguments& arguments, const Job& job, Step& step,
                                             int stage) {
    static_assert(!Spec::kKeysResident || Spec::kStepRows <= Spec::kThreads);
    if (!step.has(Step::kExists)) return {};
    if constexpr (Spec::kPaged) {
      Bands<Spec> bands(arguments, job, step.position, job.streamed_length);
      step.flags |= bands.check(arguments, job);
      bands.copy(arguments, job, shared().streamed[stage]);
      return {};
    }
    const TileView view = streamed_view<Spec>(job, step);
    copy_tile<Spec>(shared().streamed[stage].first, arguments.streamed[0].grid, view);
    copy_tile<Spec>(shared().streamed[stage].second, arguments.streamed[1].grid, view);
    if (!Spec::kKeysResident || thread_index() >= Spec::kStepRows) return {};
    return RowStats::of<Spec>(arguments, view.corner.row + thread_index(), view.end_row,
                              step.query_head);
  }
};

template <class Spec>
using PortableForward = PortablePass<Spec, ForwardSlab<Spec>>;

template <class Spec>
using PortableBackward = PortablePass<Spec, BackwardSlab<Spec>>;

}  // namespace kiln::device
