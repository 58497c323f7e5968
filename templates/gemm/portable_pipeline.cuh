// The multistage cp.async pipeline of the portable GEMM. All threads load each stage, and each warp
// multiplies its own rows of the tile.
#pragma once

#include "templates/gemm/warp_gemm.cuh"

namespace kiln::device {

// Calls copy(destination, box, line, position) for this thread's share of an operand tile's 16-byte
// units.
template <int kThreads, class Staged, class Copy>
KILN_DEVICE void for_each_unit(Staged& staged, Copy copy) {
  constexpr u32 kUnitsPerLine = kLineBytes / kWidestAccess;
#pragma unroll 2
  for (u32 unit = thread_index(); unit < sizeof staged / kWidestAccess; unit += kThreads) {
    const int box = unit / kUnitsPerLine / Staged::kBoxLines;
    const int line = unit / kUnitsPerLine % Staged::kBoxLines;
    const int position = unit % kUnitsPerLine * (Staged::kLine / kUnitsPerLine);
    copy(staged.in_box(box, line, position), box, line, position);
  }
}

template <class Spec>
class PortablePipeline {
 public:
  // Computes one tile, on the whole block. It calls fetch(stage) for each step, kStages - 1 steps
  // ahead of the multiplies, and then finish(fragment, its first row in the tile, buffer) on whole
  // warps.
  template <class Fetch, class Finish>
  KILN_DEVICE static void multiply(int steps, Fetch fetch, Finish finish) {
    constexpr int kAhead = Spec::kStages - 1;
    Shared& shared = *static_cast<Shared*>(dynamic_shared());
    const int first_row = warp_index() * kFragments * kFragmentRows;
    Accumulators acc[kFragments] = {};
#pragma unroll 1
    for (int step = -kAhead; step < steps; ++step) {
      wait_for_copy_groups<kAhead - 1>();
      sync_block();  // This step's stage has landed, and all have left the one to be refilled.
      if (const int ahead = step + kAhead; ahead < steps)
        fetch(shared.stages[ahead % Spec::kStages]);
      commit_copies();
      if (step < 0) continue;
      Stage<Spec>& stage = shared.stages[step % Spec::kStages];
      warp_gemm_ss<kFragments>(acc, stage.a, first_row, stage.b);
    }
    for_each_fragment(acc, [&](Accumulators& fragment, int index) {
      finish(fragment, first_row + index * kFragmentRows, shared.buffers[warp_index()]);
    });
  }

 private:
  using Accumulators = Fragment<Spec::kTileColumns>;

  static constexpr int kWarps = Spec::kThreads / kWarpSize;
  static constexpr int kFragments = Spec::kTileRows / kFragmentRows / kWarps;

  struct Shared {
    Stage<Spec> stages[Spec::kStages];
    WarpBuffer buffers[kWarps];
  };
};

}  // namespace kiln::device
