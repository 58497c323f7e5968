// The multistage cp.async pipeline of the portable GEMM. All threads load each stage, and each warp
// multiplies its own rows of the tile.
#pragma once

#include "templates/gemm/tickets.cuh"
#include "templates/gemm/warp_gemm.cuh"

namespace kiln::device {

inline constexpr u32 kUnitsPerLine = kLineBytes / kWidestAccess;

// Calls copy(destination, box, line, position) for this thread's share of an operand tile's 16-byte
// units.
template <int kThreads, class Staged, class Copy>
KILN_DEVICE void for_each_unit(Staged& staged, Copy copy) {
#pragma unroll 2
  for (u32 unit = thread_index(); unit < sizeof staged / kWidestAccess; unit += kThreads) {
    const int box = unit / kUnitsPerLine / Staged::kBoxLines;
    const int line = unit / kUnitsPerLine % Staged::kBoxLines;
    const int position = unit % kUnitsPerLine * (Staged::kLine / kUnitsPerLine);
    copy(staged.in_box(box, line, position), box, line, position);
  }
}

// This thread's share of the copies for tiles that are aligned and cross no edge. Its units are a
// multiple of eight lines apart, so they share a swizzle and need almost no arithmetic.
template <int kThreads, class Staged>
class WholeTileCopier {
  using T = typename Staged::Element;
  static constexpr int kLinesAtOnce = kThreads / kUnitsPerLine;

 public:
  static constexpr bool kIsPossible =
      kLinesAtOnce % 8 == 0 && Staged::kBoxLines % kLinesAtOnce == 0;

  KILN_DEVICE WholeTileCopier(const T* corner, i64 stride) : jump_(kLinesAtOnce * stride) {
    static_assert(kIsPossible);
    const u32 line = thread_index() / kUnitsPerLine;
    const u32 unit = thread_index() % kUnitsPerLine;
    source_ = corner + line * stride + unit * (kWidestAccess / sizeof(T));
    own_bytes_ = line * kLineBytes + (unit ^ line % 8) * kWidestAccess;
    has_last_box_ = Staged::kColumns % Staged::kLine == 0 ||
                    unit * kWidestAccess < Staged::kColumns % Staged::kLine * sizeof(T);
  }

  // For the tile that is `steps` further along K.
  KILN_DEVICE void copy(Staged& staged, int steps = 0) const {
    char* destination = reinterpret_cast<char*>(&staged) + own_bytes_;
    const T* source = source_ + steps * (Staged::kTransposed ? Staged::kDepth / kLinesAtOnce * jump_
                                                             : Staged::kDepth);
#pragma unroll
    for (int down = 0; down < Staged::kBoxLines; down += kLinesAtOnce, source += jump_) {
#pragma unroll
      for (int box = 0; box < Staged::kBoxes; ++box) {
        if (box == Staged::kBoxes - 1 && !has_last_box_) continue;
        copy_async(destination + box * Staged::kBoxBytes + down * kLineBytes,
                   source + box * Staged::kLine);
      }
    }
  }

 private:
  const T* source_;
  i64 jump_;
  u32 own_bytes_;
  bool has_last_box_;
};

// The whole block calls each method.
template <class Spec>
class PortablePipeline {
 public:
  KILN_DEVICE explicit PortablePipeline(const Tickets& tickets) : tickets_(tickets) {}

  // It is also the barrier after which the stages may be refilled.
  KILN_DEVICE u32 next_ticket() { return tickets_.take_for_block(shared().ticket); }

  // Computes one tile. It calls fetch(stage) for each step, kStages - 1 steps ahead of the
  // multiplies, and then finish(fragment, its first row in the tile, buffer) on whole warps.
  template <class Fetch, class Finish>
  KILN_DEVICE void multiply(int steps, Fetch fetch, Finish finish) {
    Ring<Spec::kStages> filled;
    int unfetched = steps;
    const auto fill = [&] {
      if (unfetched-- > 0) fetch(shared().stages[filled.stage]);
      commit_copies();
      filled.next();
    };
#pragma unroll 1
    for (int i = 0; i < Spec::kStages - 1; ++i) fill();
    Accumulators acc[kFragments] = {};
    multiply_steps(acc, steps, fill);
    if (thread_index() == 0) tickets_.draw_ahead();
    for_each_fragment(acc, [&](Accumulators& fragment, int index) {
      finish(fragment, first_row() + index * kFragmentRows, shared().buffers[warp_index()]);
    });
  }

 private:
  using Accumulators = Fragment<Spec::kTileColumns>;

  static constexpr int kWarps = Spec::kThreads / kWarpSize;
  static constexpr int kFragments = Spec::kTileRows / kFragmentRows / kWarps;

  struct Shared {
    Stage<Spec> stages[Spec::kStages];
    WarpBuffer buffers[kWarps];
    u32 ticket;
  };

  KILN_DEVICE static Shared& shared() { return *static_cast<Shared*>(dynamic_shared()); }
  KILN_DEVICE static int first_row() { return warp_index() * kFragments * kFragmentRows; }

  KILN_DEVICE static Stage<Spec>& await_stage(Ring<Spec::kStages>& ring) {
    wait_for_copy_groups<Spec::kStages - 2>();
    sync_block();  // This stage has landed, and all have left the one to be refilled.
    Stage<Spec>& stage = shared().stages[ring.stage];
    ring.next();
    return stage;
  }

  template <class Fill>
  KILN_DEVICE static void multiply_steps(Accumulators (&acc)[kFragments], int steps, Fill fill) {
    Ring<Spec::kStages> ring;
    if constexpr (kSame<typename Spec::Element, float>) {
#pragma unroll 1
      for (; steps > 0; --steps) {
        Stage<Spec>& stage = await_stage(ring);
        fill();
        warp_gemm_ss<kFragments>(acc, stage.a, first_row(), stage.b);
      }
    } else {
      // Each slice loads while the one before is multiplied. A stage's last slice is multiplied
      // after the barrier, which keeps the tensor cores busy while the next stage's first slice
      // loads.
      constexpr int kSlices = kPerLine<typename Spec::Element> / 16;
      Slice<kFragments, Spec::kTileColumns> slice;
      Stage<Spec>* stage = &await_stage(ring);
      slice.load(stage->a, first_row(), stage->b, 0);
#pragma unroll 1
      for (; steps > 0; --steps) {
#pragma unroll
        for (int i = 0; i < kSlices; ++i) {
          if (i == kSlices - 1) stage = &await_stage(ring);
          slice.multiply_and_load(acc, stage->a, first_row(), stage->b, (i + 1) % kSlices * 16);
          if (i == 0) fill();
        }
      }
    }
  }

  Tickets tickets_;
};

}  // namespace kiln::device
