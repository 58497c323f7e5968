// The tiles of a product, in the order in which the grid's clusters take them.
#pragma once

#include "templates/common/lanes.cuh"
#include "templates/gemm/extent.cuh"

namespace kiln::device {

struct Tile {
  int row;
  int column;
  int split;
  int first_step;
  int steps;  // At least one.
};

// The blocks of a cluster take tiles one below the other. Construct it on whole warps.
template <class Spec>
class TileSchedule {
 public:
  static constexpr int kStepDepth = kLineBytes / sizeof(typename Spec::Element);

  KILN_DEVICE explicit TileSchedule(const ProductArguments& product)
      : rows_(size_of(product.rows)),
        steps_(ceil_div(size_of(product.depth), kStepDepth)),
        down_(ceil_div(rows_, Spec::kTileRows * Spec::kCluster)),
        across_(ceil_div(product.columns, Spec::kTileColumns)),
        workers_(product.workers) {
    if constexpr (Spec::kSplits) splits_ = choose_splits(product.splitting);
  }

  KILN_DEVICE int rows() const { return rows_; }

  // Calls visit(tile) for each of this block's tiles.
  template <class Visit>
  KILN_DEVICE void for_each(Visit visit) const {
#pragma unroll 1
    for (u32 index = block_index() / Spec::kCluster; index < down_ * across_ * splits_;
         index += workers_)
      visit(tile(index));
  }

 private:
  // Further than any matrix is deep, so that a step there reads zeros.
  static constexpr int kStepBeyond = (1 << 30) / kStepDepth;

  // Writing a split's sums and reading them back takes about as long as this many steps.
  static constexpr int kStepsPerSplit = 16;

  // Each lane prices one number of splits.
  KILN_DEVICE u32 choose_splits(const Splitting& splitting) const {
    const int splits = lane_index() + 1;
    const u64 waves = (down_ * across_ * splits + workers_ - 1) / workers_;
    const u64 cost = waves * (ceil_div(splitting.depth, kStepDepth * splits) + kStepsPerSplit);
    const bool fits = i64{splits} * rows_ <= splitting.room_rows;
    const u64 best = reduce_lanes<kWarpSize>(fits ? cost * 64 + splits : ~u64{0},
                                             [](u64 a, u64 b) { return lesser(a, b); });
    const int chosen = static_cast<int>(best % 64);
    if (block_index() == 0 && thread_index() == 0) *splitting.chosen = chosen;
    return chosen;
  }

  // Tiles run down a band of rows and then across, so that a wave covers a near square, whose
  // operands the L2 cache can share out.
  KILN_DEVICE Tile tile(u32 index) const {
    const u32 split = Spec::kSplits ? index / (down_ * across_) : 0;
    index -= split * down_ * across_;
    const u32 band_top = index / (Spec::kBand * across_) * Spec::kBand;
    const u32 in_band = index - band_top * across_;
    const u32 height = lesser<u32>(Spec::kBand, down_ - band_top);
    const u32 down =
        (band_top + in_band % height) * Spec::kCluster + block_index() % Spec::kCluster;
    const int first = static_cast<int>(steps_ * split / splits_);
    const int steps = static_cast<int>(steps_ * (split + 1) / splits_) - first;
    return {static_cast<int>(down * Spec::kTileRows),
            static_cast<int>(in_band / height * Spec::kTileColumns), static_cast<int>(split),
            steps > 0 ? first : kStepBeyond, greater(steps, 1)};
  }

  int rows_;
  u32 steps_;
  u32 down_;
  u32 across_;
  u32 workers_;
  u32 splits_ = 1;
};

}  // namespace kiln::device
