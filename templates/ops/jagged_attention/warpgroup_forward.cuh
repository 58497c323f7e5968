// The forward pass for Hopper. Both overlaps of FlashAttention-3 keep the tensor cores busy:
//
// - A warpgroup starts a step's Q K^T together with the P V of the step before, and starts on
//   its softmax while that runs. This carries on across jobs, so a short job drains nothing.
// - The warpgroups take turns to start those GEMMs (ping-pong), so that one's softmax falls within
//   another's GEMMs.
#pragma once

#include "templates/ops/jagged_attention/forward.cuh"
#include "templates/ops/jagged_attention/warpgroup_pipeline.cuh"

namespace kiln::device {

template <class Spec>
class WarpgroupForward {
 public:
  using Arguments = AttentionArguments;

  KILN_DEVICE static void run(const Arguments& arguments) {
    // It may start beside the decode pass, and must not end before that does.
    Pipeline::run(
        arguments, [&](int group) { consume(arguments, group); }, [](int /*warp*/) { pdl_wait(); });
  }

 private:
  static constexpr int kGroups = Spec::kGroups;

  struct PingPong {
    Barrier turns[kGroups];

    KILN_DEVICE void init() {
      for (Barrier& turn : turns) barrier_init(&turn, kGroupWarps * kWarpSize);
    }

    KILN_DEVICE void await_turn(int group, u32 lap) {
      barrier_wait(&turns[group], lap % 2 ^ (group == 0));
    }

    KILN_DEVICE void end_turn(int group) {
      barrier_arrive(&turns[group + 1 == kGroups ? 0 : group + 1]);
    }
  };

  using Pipeline = AttentionPipeline<Spec, WarpBuffer[kGroups * kGroupWarps], PingPong>;
  using Softmax = TileSoftmax<Spec>;

  // If the compiler sees that the first weights are constants, it spills the later ones.
  KILN_DEVICE static auto opaque_zeros() {
    typename Softmax::Scores zeros = {};
    wgmma_fence_accumulators(zeros.sums);
    HeldOperand<typename Spec::Element, Spec::kStepRows> weights;
    weights.round(zeros);
    return weights;
  }

  // Each lap finishes the previous step and begins this one. Both GEMMs start even if the slab is
  // all masked, since ptxas serialises wgmmas that stay in flight past the end of a branch. So the
  // first lap's P V and the last lap's Q K^T read whatever their stage holds, and are dropped.
  KILN_DEVICE static void consume(const Arguments& arguments, int group) {
    typename Pipeline::Consumer tiles(group);
    const auto row_in = [](const Job& job) { return job.position + warp_index() * kFragmentRows; };
    Softmax softmax;
    typename Softmax::Out out = {};
    auto weights = opaque_zeros();
    Ring<Spec::kStages> stage;
    Ring<Spec::kStages> previous;
    u32 lap = 0;
#pragma unroll 1
    for (bool exists = true; exists;) {
      exists = tiles.await_job();
      bool is_first = true;
#pragma unroll 1
      for (Step step = {}; !step.has(Step::kLast); ++lap, is_first = false) {
        step = tiles.await_step(stage);
        typename Softmax::Scores scores;
        if (lap > 0) tiles.await_second(previous);
        Pipeline::signals().await_turn(group, lap);
        tiles.template start_scores<0>(scores, stage);
        wgmma_commit();
        tiles.template start_accumulate<1>(out, weights, previous);
        wgmma_commit();
        Pipeline::signals().end_turn(group);

        finish_gemms<1>(scores);
        tiles.release_first(stage);
        if (step.has(Step::kLast)) tiles.release_resident();
        const ScoreBlock<Spec> block(arguments, tiles.job(), row_in(tiles.job()), group, step);
        const auto tops = Softmax::prepare(block, scores);

        // With three warpgroups, P V is over by now, and a later wait only splits the arithmetic.
        if constexpr (kGroups > 2) finish_gemms<0>(out);
        const auto await_out = [&] {
          if constexpr (kGroups == 2) finish_gemms<0>(out);
        };
        if (is_first) {
          await_out();
          if (lap > 0) {
            softmax.finish(arguments, tiles.job(1), row_in(tiles.job(1)), out,
                           Pipeline::scratch()[warp_index()]);
          }
          softmax = Softmax(arguments, tiles.job(), row_in(tiles.job()));
          out = {};
          sync_warp();  // Shows the compiler that the loop stays warp-uniform.
        }
        softmax.weigh(arguments, block, tops, scores, out, await_out);
        if constexpr (!Spec::kSoftmax) await_out();
        if (lap > 0) tiles.release_second(previous);
        weights.round(scores);
        previous = stage;
        stage.next();
      }
    }
  }
};

}  // namespace kiln::device
