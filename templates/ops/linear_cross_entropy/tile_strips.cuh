// A packed row's stored logits as strips (softmax/strips.cuh): one for each of the GEMM's tiles.
#pragma once

#include "templates/ops/linear_cross_entropy/slot.cuh"
#include "templates/ops/linear_cross_entropy/summary.cuh"

namespace kiln::device {

template <class Spec>
class TileStrips {
 public:
  // `target` is its column in the GEMM, or -1.
  KILN_DEVICE TileStrips(const LinearArguments& arguments, int row, int target)
      : arguments_(arguments),
        row_(row),
        logits_(static_cast<const float*>(arguments.logits.data) + row * arguments.logits.stride),
        target_tile_(target < 0 ? -1 : target / arguments.tile_columns),
        target_logit_(logits_[target < 0 ? 0 : class_in_column(arguments, target)]) {}

  KILN_DEVICE int count() const { return ceil_div(classes(), arguments_.tile_columns); }
  KILN_DEVICE int chunks() const { return arguments_.tile_columns / kChunk; }

  // A tile's peak leaves out the target.
  KILN_DEVICE float max(int tile) const {
    const float peak = StoredSummary(arguments_, tile, row_).peak();
    return tile == target_tile_ ? fmax(peak, target_logit_) : peak;
  }

  KILN_DEVICE auto load(int tile, int chunk) const {
    const int column = tile * arguments_.tile_columns + chunk * kChunk;
    if constexpr (Spec::kFilters) {
      const int number = class_in_column(arguments_, min(column, classes() - 1));
      return Chunk<1>{column < classes(), number, {logits_[number]}};
    } else {
      return load_chunk(logits_, column, classes());
    }
  }

 private:
  // Logits are stored by class, so those of a filtered GEMM's tile are apart.
  static constexpr int kChunk = Spec::kFilters ? 1 : 4;

  KILN_DEVICE int classes() const { return arguments_.slots.valid_classes; }

  const LinearArguments& arguments_;
  int row_;
  const float* logits_;
  int target_tile_;
  float target_logit_;
};

}  // namespace kiln::device
