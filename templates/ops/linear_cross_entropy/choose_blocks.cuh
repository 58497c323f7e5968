// Gradient filtering, as in Cut Cross-Entropy: builds the BlockMask that makes the gradient GEMMs
// block-sparse, and bounds the probability that is dropped.
//
// A mask block of the logits' gradient is kept if it holds a target, or overlaps a GEMM tile in
// which one of its rows has a probability of at least the threshold. That is read from the tiles'
// summaries. A thread block takes kGroupRows x kGroupClasses, with a thread for each row.
#pragma once

#include "templates/common/thread_group.cuh"
#include "templates/gemm/block_mask.cuh"
#include "templates/ops/linear_cross_entropy/slot.cuh"
#include "templates/ops/linear_cross_entropy/summary.cuh"

namespace kiln::device {

template <class Spec>
class ChooseBlocks {
 public:
  using Arguments = LinearArguments;

  KILN_DEVICE static void run(const Arguments& arguments) {
    pdl_prologue();
    ChooseBlocks(arguments).choose();
  }

 private:
  static_assert(Spec::kThreads == kGroupRows);
  static constexpr int kMaxTiles = kGroupClasses / kSmallestMaskBlock;
  static constexpr int kWarps = kGroupRows / kWarpSize;

  // A probability times this is a lower bound on it, whatever its rounding errors.
  static constexpr float kRoundDown = 1 - 0x1p-15F;

  // Sets of mask blocks, with a bit for each one across the group.
  struct Wanted {
    u32 any = 0;
    u32 whole = 0;  // Wanted for more than an outlier class (see gather_outliers.cuh).

    KILN_DEVICE Wanted operator|(Wanted other) const {
      return {any | other.any, whole | other.whole};
    }
  };

  struct Mass {
    float value = 0;

    template <int kLanes>
    KILN_DEVICE void merge_lanes() {
      value = sum_lanes<kLanes>(value);
    }
  };

  KILN_DEVICE explicit ChooseBlocks(const Arguments& arguments)
      : arguments_(arguments),
        filter_(arguments.filter),
        top_(block_index() / ceil_div(arguments.block_classes, kGroupClasses) * kGroupRows),
        left_(block_index() % ceil_div(arguments.block_classes, kGroupClasses) * kGroupClasses),
        width_(min(kGroupClasses, arguments.block_classes - left_)),
        row_(top_ + thread_index()),
        active_(row_ < size_of(arguments.block_rows)) {}

  KILN_DEVICE void choose() const {
    const GroupReduction<ThreadGroup<kGroupRows, kGroupRows>, Mass> reduction;
    Floats<kMaxTiles> masses{};
    const Wanted wanted = union_over_rows(active_ ? wanted_by_row(masses) : Wanted{});
    if (active_ && row_ % (1 << filter_.mask.down.shift) == 0) store(wanted);
    Mass dropped;
#pragma unroll
    for (int tile = 0; tile < kMaxTiles; ++tile) {
      if ((mask_blocks_of(tile) & ~wanted.whole) != 0) dropped.value += masses[tile];
    }
    dropped = reduction.finish(dropped);
    if (thread_index() != 0) return;
    const i64 down = (arguments_.block_rows.first + top_) / kGroupRows;
    filter_.dropped_masses[down * ceil_div(arguments_.slots.valid_classes, kGroupClasses) +
                           (arguments_.first_class + left_) / kGroupClasses] = dropped.value;
  }

  KILN_DEVICE u32 bit_of(int column) const { return 1U << (column >> filter_.mask.across.shift); }

  KILN_DEVICE u32 mask_blocks_of(int tile) const {
    const int first = tile * arguments_.tile_columns;
    const int end = min(first + arguments_.tile_columns, width_);
    return first < end ? 2 * bit_of(end - 1) - bit_of(first) : 0;
  }

  KILN_DEVICE Wanted want_one(int column) const {
    if (filter_.outliers == nullptr) return {bit_of(column), bit_of(column)};
    filter_.outliers[left_ + column] = true;
    return {bit_of(column), 0};
  }

  // The mask blocks that this thread's row needs. `masses` gets each tile's probability, less that
  // of an outlier, which is sure to be kept. A row whose gradient is NaN needs every block, so that
  // the NaN propagates.
  KILN_DEVICE Wanted wanted_by_row(Floats<kMaxTiles>& masses) const {
    const PackedRow row = arguments_.packed_rows[row_];
    const Softmax softmax{row.scale, row.reference, row.log_sum};
    const int tiles = ceil_div(width_, arguments_.tile_columns);
    // Tiles past the end read the last one again, so that no branch separates the loads.
    const auto summary = [&](int tile) {
      return StoredSummary(arguments_, left_ / arguments_.tile_columns + min(tile, tiles - 1),
                           row_);
    };
    masses = masses.generate([&](int tile) {
      return summary(tile).sum() * softmax.probability(summary(tile).reference());
    });
    const auto peaks =
        masses.generate([&](int tile) { return softmax.probability(summary(tile).peak()); });

    const int target = row.target - arguments_.first_class - left_;
    Wanted wanted = target >= 0 && target < width_ ? want_one(target) : Wanted{};
#pragma unroll
    for (int tile = 0; tile < kMaxTiles; ++tile) {
      const bool is_sound = masses[tile] == masses[tile] && row.p_factor == row.p_factor;
      if (tile >= tiles || (is_sound && peaks[tile] < filter_.threshold)) continue;
      const float rest = masses[tile] - kRoundDown * peaks[tile];
      if (is_sound && filter_.outliers != nullptr && peaks[tile] > 0 && rest < filter_.threshold) {
        masses[tile] = fmax(rest, 0.0F);
        wanted = wanted | want_one(tile * arguments_.tile_columns +
                                   static_cast<int>(summary(tile).peak_offset()));
      } else {
        wanted = wanted | Wanted{mask_blocks_of(tile), mask_blocks_of(tile)};
      }
    }
    return wanted;
  }

  // The union over all the rows that share this thread's mask blocks.
  KILN_DEVICE Wanted union_over_rows(Wanted wanted) const {
    Wanted* by_warp = static_shared<Wanted, kWarps>();
    wanted = reduce_lanes<kWarpSize>(wanted, [](Wanted a, Wanted b) { return a | b; });
    if (lane_index() == 0) by_warp[warp_index()] = wanted;
    sync_block();  // Every warp has written its own.
    const int warps = (1 << filter_.mask.down.shift) / kWarpSize;
    for (int other = 1; other < warps; ++other) wanted = wanted | by_warp[warp_index() ^ other];
    return wanted;
  }

  KILN_DEVICE void store(Wanted wanted) const {
    const BlockMask& mask = filter_.mask;
    for (int column = 0; column < width_; column = next_mask_block(mask.across, column)) {
      mask_flag(mask, row_, left_ + column) = (wanted.any & bit_of(column)) != 0;
      if (filter_.crowded != nullptr && (wanted.whole & bit_of(column)) != 0)
        filter_.crowded[(left_ + column) >> mask.across.shift] = true;
    }
  }

  const Arguments& arguments_;
  const FilterArguments& filter_;
  int top_;
  int left_;
  int width_;
  int row_;
  bool active_;
};

}  // namespace kiln::device
