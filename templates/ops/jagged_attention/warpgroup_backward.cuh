// The queries pass and the keys pass for Hopper.
//
// If dK and dV do not fit in one warpgroup's registers, the keys pass has a tile of one slab. One
// warpgroup then computes its dK, and the other its dV.
#pragma once

#include "templates/ops/jagged_attention/backward_consumer.cuh"

namespace kiln::device {

template <class Spec>
class WarpgroupBackward {
 public:
  using Arguments = AttentionArguments;

  KILN_DEVICE static void run(const Arguments& arguments) {
    const auto consume = [&](int group) {
      if constexpr (Spec::kTileRows > kSlabRows) {
        give<Spec>(arguments, group);
      } else if (group == 0) {
        give<DkAlone>(arguments, 0);
      } else {
        give<DvAlone>(arguments, 0);
      }
    };
    Pipeline::run(arguments, consume, [](int /*warp*/) {});
  }

 private:
  struct DkAlone : Spec {
    static constexpr bool kGivesDv = false;
  };

  struct DvAlone : Spec {
    static constexpr int kResidentOperands = 1;
  };

  struct NoSignals {
    KILN_DEVICE void init() {}
  };

  using Pipeline = AttentionPipeline<Spec, WarpBuffer[Spec::kGroups * kGroupWarps], NoSignals>;

  template <class Gradients>
  KILN_DEVICE static void give(const Arguments& arguments, int slab) {
    BackwardConsumer<Gradients, Pipeline> consumer(arguments, slab);
#pragma unroll 1
    while (consumer.start_job()) {
#pragma unroll 1
      for (Step step = {}; !step.has(Step::kLast);) {
        step = consumer.await_step();
        if (!step.has(Step::kMet, slab)) {
          consumer.skip_step(step);
          continue;
        }
        const auto release = [&] {
          if (step.has(Step::kLast)) consumer.tiles().release_resident();
        };
        const auto held = consumer.differentiate(step, [] {}, release);
        if constexpr (Gradients::kGivesDv) consumer.start_dv(held.weights);
        if constexpr (kGivesDqOrDk<Gradients>) consumer.start_dq_or_dk(held.gradients);
        consumer.finish_step();
      }
      consumer.finish_job(Pipeline::scratch()[warp_index()]);
    }
  }
};

}  // namespace kiln::device
