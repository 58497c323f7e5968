#include "runtime/gemm/launcher.h"

#include <algorithm>
#include <array>

#include "codegen/arithmetic.h"

namespace kiln::runtime {
namespace {

device::TensorMap map_of(const Device& device, const device::Matrix& matrix, int box_rows) {
  const std::array<device::MatrixGrid::Axis, 2> axes = {
      {{matrix.columns, 1}, {matrix.rows, matrix.stride}}};
  return device.tensor_map(matrix.data, axes, box_rows);
}

}  // namespace

int GemmLauncher::tiles_to_cover_a_launch(std::int64_t depth) {
  constexpr int kDepth = 1024;
  return static_cast<int>(
      std::min<std::int64_t>(codegen::ceil_div<std::int64_t>(kDepth, depth), 4));
}

void GemmLauncher::complete(const codegen::Launch& launch, device::GemmArguments& gemm) {
  const codegen::TileShape& tiles = launch.tiles;
  if (tiles.a_box_rows != 0) {
    gemm.a_box_rows =
        tiles.trims_a != 0 ? std::clamp(gemm.a.matrix.rows, 1, tiles.a_box_rows) : tiles.a_box_rows;
    gemm.a.map = map_of(device_, gemm.a.matrix, gemm.a_box_rows);
    gemm.b.map = map_of(device_, gemm.b.matrix, tiles.b_box_rows);
  }
  const std::int64_t down = launch.blocks(gemm.rows.most) / launch.blocks_per_group;
  const std::int64_t across = codegen::ceil_div(gemm.columns, tiles.columns);
  const std::int64_t splits = std::max(1, gemm.split_k.room_rows / std::max(1, gemm.rows.most));
  gemm.workers =
      static_cast<int>(std::min<std::int64_t>(down * across * splits, tiles.max_workers));
  // With fewer rows than it expects, the kernel may choose more splits.
  gemm.draws_tickets = down * across > gemm.workers || gemm.split_k.room_rows > 0;
  constexpr int kRing = device::GemmCounterRing::kCount;
  gemm.counters = &ring_->counters[gemms_ % kRing];
  gemm.later_counters = &ring_->counters[(gemms_ + 2) % kRing];
  if (gemm.workers > 0) ++gemms_;
}

}  // namespace kiln::runtime
