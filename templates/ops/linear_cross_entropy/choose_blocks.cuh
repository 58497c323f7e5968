// Decides which patches of the logits' gradient to keep, and bounds the probability that is
// dropped.
//
// A patch is kept if it holds a target, or meets a tile of the logits in which some probability is
// not under the threshold. A block takes a group of patches, with a thread for each row.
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

  // Less than a probability by more than its rounding errors.
  static constexpr float kSurely = 1 - 0x1p-15F;

  // Sets of patches, with a bit for each one across the group.
  struct Wanted {
    u32 any = 0;
    u32 whole = 0;  // For more than a stray.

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
    const Wanted wanted = share_in_patch(active_ ? wanted_by_row(masses) : Wanted{});
    if (active_ && row_ % (1 << filter_.mask.down.shift) == 0) store(wanted);
    Mass dropped;
#pragma unroll
    for (int tile = 0; tile < kMaxTiles; ++tile) {
      if ((patches_of(tile) & ~wanted.whole) != 0) dropped.value += masses[tile];
    }
    dropped = reduction.finish(dropped);
    if (thread_index() != 0) return;
    const i64 down = (arguments_.block_rows.first + top_) / kGroupRows;
    filter_.dropped_masses[down * ceil_div(arguments_.slots.valid_classes, kGroupClasses) +
                           (arguments_.first_class + left_) / kGroupClasses] = dropped.value;
  }

  KILN_DEVICE u32 bit_of(int column) const { return 1U << (column >> filter_.mask.across.shift); }

  KILN_DEVICE u32 patches_of(int tile) const {
    const int first = tile * arguments_.tile_columns;
    const int end = min(first + arguments_.tile_columns, width_);
    return first < end ? 2 * bit_of(end - 1) - bit_of(first) : 0;
  }

  KILN_DEVICE Wanted want_one(int column) const {
    if (filter_.outliers == nullptr) return {bit_of(column), bit_of(column)};
    filter_.outliers[left_ + column] = true;
    return {bit_of(column), 0};
  }

  // It leaves the probability in each tile, apart from any that is sure to be kept, in `masses`. A
  // row whose gradient is NaN wants every patch, as that must show.
  KILN_DEVICE Wanted wanted_by_row(Floats<kMaxTiles>& masses) const {
    const PackedRow row = arguments_.packed_rows[row_];
    const Softmax softmax{row.scale, row.reference, row.log_sum};
    const int tiles = ceil_div(width_, arguments_.tile_columns);
    // Those past the end read the last again, which takes no branch between the loads.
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
      const float rest = masses[tile] - kSurely * peaks[tile];
      if (is_sound && filter_.outliers != nullptr && peaks[tile] > 0 && rest < filter_.threshold) {
        masses[tile] = fmax(rest, 0.0F);
        wanted = wanted | want_one(tile * arguments_.tile_columns +
                                   static_cast<int>(summary(tile).peak_offset()));
      } else {
        wanted = wanted | Wanted{patches_of(tile), patches_of(tile)};
      }
    }
    return wanted;
  }

  // The union over the rows of this thread's patches.
  KILN_DEVICE Wanted share_in_patch(Wanted wanted) const {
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
    for (int column = 0; column < width_; column = next_patch(mask.across, column)) {
      patch_at(mask, row_, left_ + column) = (wanted.any & bit_of(column)) != 0;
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
