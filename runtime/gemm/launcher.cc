#include "runtime/gemm/launcher.h"

#include <algorithm>
#include <array>
#include <utility>

#include "codegen/arithmetic.h"

namespace kiln::runtime {
namespace {

device::TensorMap map_of(const Device& device, const device::Matrix& matrix, int box_rows) {
  const std::array<device::MatrixGrid::Axis, 2> axes = {
      {{matrix.columns, 1}, {matrix.rows, matrix.stride}}};
  return device.tensor_map(matrix.data, axes, box_rows);
}

}  // namespace

void GemmLauncher::complete(const codegen::Launch& launch, device::GemmArguments& gemm) {
  const codegen::TileShape& tiles = launch.tiles;
  if (tiles.a_box_rows != 0) {
    gemm.a.map = map_of(device_, gemm.a.matrix, tiles.a_box_rows);
    gemm.b.map = map_of(device_, gemm.b.matrix, tiles.b_box_rows);
  }
  const std::int64_t down = launch.blocks(gemm.rows.most) / launch.blocks_per_group;
  const std::int64_t across = codegen::ceil_div(gemm.columns, tiles.columns);
  const std::int64_t splits = std::max(1, gemm.split_k.room_rows / std::max(1, gemm.rows.most));
  gemm.workers =
      static_cast<int>(std::min<std::int64_t>(down * across * splits, tiles.max_workers));
  gemm.pace = pace_;
  gemm.next_pace = next_pace_;
  if (gemm.workers > 0) std::swap(pace_, next_pace_);
}

}  // namespace kiln::runtime
