// What a consumer warpgroup does in any of Hopper's backward passes. It computes its weights while
// its dP is on the way, and otherwise relies on the other warpgroup to keep the tensor cores busy.
#pragma once

#include "templates/ops/jagged_attention/backward.cuh"
#include "templates/ops/jagged_attention/warpgroup_pipeline.cuh"

namespace kiln::device {

// `Spec` says which gradients it gives. Its methods are in the order of their calls.
template <class Spec, class Pipeline>
class BackwardConsumer {
 public:
  using Held = HeldOperand<typename Spec::Element, Spec::kStepRows>;

  struct Differentiated {
    Held weights;
    Held gradients;
  };

  KILN_DEVICE BackwardConsumer(const AttentionArguments& arguments, int slab)
      : arguments_(arguments), slab_(slab), tiles_(slab) {}

  KILN_DEVICE const typename Pipeline::Consumer& tiles() const { return tiles_; }

  KILN_DEVICE bool start_job() {
    if (!tiles_.await_job()) return false;
    softmax_ = SoftmaxGradient<Spec>(arguments_, tiles_.job(), row());
    dq_or_dk_ = {};
    dv_ = {};
    return true;
  }

  // Waits for the tiles of this step, or with `ahead` = 1 for those of the next.
  KILN_DEVICE Step await_step(int ahead = 0) const {
    Ring<Spec::kStages> at = stage_;
    if (ahead != 0) at.next();
    const Step step = tiles_.await_step(at);
    tiles_.await_second(at);
    return step;
  }

  // The step in shared memory, for what is not worth a register.
  KILN_DEVICE const Step& step_note() const { return tiles_.step_note(stage_); }

  // Computes P and dS. It calls meanwhile() once the GEMMs for S and dP have started, and after()
  // once they have ended.
  template <class Meanwhile, class After>
  KILN_DEVICE Differentiated differentiate(const Step& step, Meanwhile meanwhile, After after) {
    Fragment<Spec::kStepRows> weights;
    Fragment<Spec::kStepRows> gradients;
    tiles_.template start_scores<0>(weights, stage_);
    wgmma_commit();
    if constexpr (kGivesDqOrDk<Spec>) {
      tiles_.template start_scores<1>(gradients, stage_);
      wgmma_commit();
    }
    meanwhile();
    finish_gemms<kGivesDqOrDk<Spec> ? 1 : 0>(weights);
    const ScoreBlock<Spec> block(arguments_, tiles_.job(), row(), slab_, step);
    softmax_.differentiate(arguments_, block, tiles_.row_stats(stage_), weights, gradients, [&] {
      wgmma_fence_accumulators(weights.sums);  // Keeps the exponentials above the wait.
      if constexpr (kGivesDqOrDk<Spec>) finish_gemms<0>(gradients);
      if constexpr (!Spec::kKeysResident) tiles_.release_second(stage_);
      after();
    });
    Differentiated held;
    if constexpr (kGivesDqOrDk<Spec>) held.gradients.round(gradients);
    if constexpr (Spec::kGivesDv) held.weights.round(weights);
    return held;
  }

  KILN_DEVICE void start_dv(const Held& weights) {
    // Otherwise NVRTC 12.1 and 12.2 move these while this GEMM runs, and so serialise them all.
    if constexpr (kGivesDqOrDk<Spec>) wgmma_fence_accumulators(dq_or_dk_.sums);
    tiles_.template start_accumulate<1>(dv_, weights, stage_);
    wgmma_commit();
  }

  KILN_DEVICE void start_dq_or_dk(const Held& gradients) {
    tiles_.template start_accumulate<0>(dq_or_dk_, gradients, stage_);
    wgmma_commit();
  }

  KILN_DEVICE void finish_step() {
    wgmma_wait<0>();
    if constexpr (kGivesDqOrDk<Spec>) wgmma_fence_accumulators(dq_or_dk_.sums);
    if constexpr (Spec::kGivesDv) wgmma_fence_accumulators(dv_.sums);
    tiles_.release_first(stage_);
    if constexpr (Spec::kKeysResident) tiles_.release_second(stage_);
    stage_.next();
  }

  // In place of the four above.
  KILN_DEVICE void skip_step(const Step& step) {
    if (step.has(Step::kLast)) tiles_.release_resident();
    tiles_.release_first(stage_);
    tiles_.release_second(stage_);
    stage_.next();
  }

  KILN_DEVICE void finish_job(WarpBuffer& buffer) {
    write_gradients<Spec>(arguments_, tiles_.job(), row(), dq_or_dk_, dv_, buffer);
    sync_warp();  // Shows the compiler that the loop over jobs stays warp-uniform.
  }

 private:
  KILN_DEVICE int row() const {
    return tiles_.job().position + slab_ * kSlabRows + warp_index() % kGroupWarps * kFragmentRows;
  }

  const AttentionArguments& arguments_;
  int slab_;
  typename Pipeline::Consumer tiles_;
  Ring<Spec::kStages> stage_;
  SoftmaxGradient<Spec> softmax_;
  Fragment<Spec::kHeadSize> dq_or_dk_;
  Fragment<Spec::kValueSize> dv_;
};

}  // namespace kiln::device
