// The tile scheduler of a persistent GEMM. It maps tickets (tickets.cuh) to work items in
// rasterised order, chooses the split-K factor and skips what a BlockMask drops.
#pragma once

#include "templates/common/lanes.cuh"
#include "templates/gemm/block_mask.cuh"
#include "templates/gemm/extent.cuh"
#include "templates/gemm/rasterisation.cuh"
#include "templates/gemm/tickets.cuh"

namespace kiln::device {

// Programmatic dependent launch. The next kernel may start only once this one's inputs are ready,
// because it may be an independent GEMM that has the same ones.
KILN_DEVICE void begin_gemm(const GemmArguments& gemm, bool is_early = false) {
  if (!gemm.is_independent && !is_early) pdl_wait();
  pdl_launch_dependents();
  if (block_index() == 0 && thread_index() == 0) *gemm.later_counters = {};
}

// The next kernel waits only for this one, which must therefore outlast the previous.
KILN_DEVICE void end_gemm(const GemmArguments& gemm, bool is_early = false) {
  if (gemm.is_independent || is_early) pdl_wait();
}

// One work item: an output tile, and its steps along K.
struct Tile {
  int row;
  int column;
  int split;
  int first_step;
  int steps;              // At least one.
  bool has_gaps = false;  // The mask drops some of its steps.
};

// The blocks of a cluster take tiles that are adjacent in M. Construct it on whole warps.
template <class Spec>
class TileSchedule {
 public:
  static constexpr int kStepDepth = kLineBytes / sizeof(typename Spec::Element);

  KILN_DEVICE explicit TileSchedule(const GemmArguments& gemm)
      : gemm_(gemm),
        rows_(size_of(gemm.rows)),
        steps_(ceil_div(size_of(gemm.depth), kStepDepth)),
        tiles_m_(ceil_div(rows_, Spec::kTileRows * Spec::kCluster)),
        tiles_n_(ceil_div(gemm.columns, Spec::kTileColumns)) {
    if constexpr (Spec::kSplits) splits_ = choose_splits(gemm.split_k);
    if constexpr (Spec::kMasked != Masked::kNothing) {
      if (is_all_masked()) tiles_m_ = 0;
    }
  }

  KILN_DEVICE int rows() const { return rows_; }

  KILN_DEVICE Tickets tickets() const {
    return {gemm_.draws_tickets ? &gemm_.counters->tickets : nullptr,
            block_index() / Spec::kCluster,
            Spec::kMayStartEarly ? static_cast<u32>(gemm_.early_tiles) : 0,
            static_cast<u32>(gemm_.workers)};
  }

  // Calls visit(tile) for each of this block's tiles.
  template <class NextTicket, class Visit>
  KILN_DEVICE void for_each(NextTicket next_ticket, Visit visit) const {
#pragma unroll 1
    for (u32 index; (index = next_ticket()) < tiles_m_ * tiles_n_ * splits_;) {
      Tile next = tile(index);
      if (apply_mask(next)) visit(next);
    }
  }

  // The tile's first unmasked step from `step` on. There must be one.
  KILN_DEVICE int next_step(const Tile& tile, int step) const {
    if constexpr (Spec::kMasked == Masked::kA) {
      if (!tile.has_gaps || step == kStepBeyond) return step;
#pragma unroll 1
      while (!mask_flag(gemm_.mask, tile.row, step * kStepDepth))
        step = next_mask_block(gemm_.mask.across, step * kStepDepth) / kStepDepth;
    }
    return step;
  }

 private:
  // A step past any matrix's K, where loads give zeros. A tile with no work takes this one step.
  static constexpr int kStepBeyond = (1 << 30) / kStepDepth;

  // Writing a split's partial sums and reading them back takes about as long as this many steps.
  static constexpr int kStepsPerSplit = 16;

  // Lane i estimates the cost of i + 1 splits. The cheapest that fits the buffer wins. It assumes
  // that the GPU is free, so that the order of the sums never depends on what else is running.
  KILN_DEVICE u32 choose_splits(const SplitK& split_k) const {
    const int splits = lane_index() + 1;
    const u64 waves = (tiles_m_ * tiles_n_ * splits + gemm_.workers - 1) / gemm_.workers;
    const u64 cost = waves * (ceil_div(split_k.depth, kStepDepth * splits) + kStepsPerSplit);
    const bool fits = i64{splits} * rows_ <= split_k.room_rows;
    const u64 best = reduce_lanes<kWarpSize>(fits ? cost * 64 + splits : ~u64{0},
                                             [](u64 a, u64 b) { return min(a, b); });
    const int chosen = static_cast<int>(best % 64);
    if (block_index() == 0 && thread_index() == 0) *split_k.chosen = chosen;
    return chosen;
  }

  KILN_DEVICE Tile tile(u32 index) const {
    const u32 split = Spec::kSplits ? index / (tiles_m_ * tiles_n_) : 0;
    const auto [of_cluster, across] =
        rasterise<Spec::kBand>(index - split * tiles_m_ * tiles_n_, tiles_m_, tiles_n_);
    const u32 down = of_cluster * Spec::kCluster + block_index() % Spec::kCluster;
    const int first = static_cast<int>(steps_ * split / splits_);
    const int steps = static_cast<int>(steps_ * (split + 1) / splits_) - first;
    return {static_cast<int>(down * Spec::kTileRows), static_cast<int>(across * Spec::kTileColumns),
            static_cast<int>(split), steps > 0 ? first : kStepBeyond, max(steps, 1)};
  }

  // Each lane scans rows of the mask, which is far quicker than finding every tile empty in turn.
  KILN_DEVICE bool is_all_masked() const {
    const BlockMask& mask = gemm_.mask;
    if (mask.kept == nullptr || (Spec::kMasked == Masked::kA && !gemm_.skips_empty)) return false;
    const int width = Spec::kMasked == Masked::kA ? size_of(gemm_.depth) : gemm_.columns;
    bool any = false;
#pragma unroll 1
    for (int row = lane_index() << mask.down.shift; row < rows_ && !any;
         row += kWarpSize << mask.down.shift)
      any = keeps_any(mask, row, row + 1, 0, width);
    return ballot(any) == 0;
  }

  // Returns whether the tile is still needed. The blocks of a cluster come to the same answers.
  KILN_DEVICE bool apply_mask(Tile& tile) const {
    if (Spec::kMasked == Masked::kNothing || gemm_.mask.kept == nullptr) return true;
    if constexpr (Spec::kMasked == Masked::kResult) {
      const int top = tile.row - block_index() % Spec::kCluster * Spec::kTileRows;
      return keeps_any(gemm_.mask, top, min(top + Spec::kCluster * Spec::kTileRows, rows_),
                       tile.column, min(tile.column + Spec::kTileColumns, gemm_.columns));
    }
    const int kept = tile.first_step == kStepBeyond ? 0 : count_kept_steps(tile);
    tile.has_gaps = kept < tile.steps;
    tile.steps = max(kept, 1);
    if (kept == 0) tile.first_step = kStepBeyond;
    return kept > 0 || !gemm_.skips_empty;
  }

  KILN_DEVICE int count_kept_steps(const Tile& tile) const {
    const BlockMask& mask = gemm_.mask;
    const int first = tile.first_step * kStepDepth;
    const int end = first + tile.steps * kStepDepth;
    const int length = 1 << mask.across.shift;
    int depth = 0;
#pragma unroll 4
    for (int start = first & -length; start < end; start += length) {
      const int overlap = min(start + length, end) - max(start, first);
      depth += mask_flag(mask, tile.row, start) ? overlap : 0;
    }
    return depth / kStepDepth;
  }

  const GemmArguments& gemm_;
  int rows_;
  u32 steps_;
  u32 tiles_m_;
  u32 tiles_n_;
  u32 splits_ = 1;
};

}  // namespace kiln::device
