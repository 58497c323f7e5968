#include "runtime/ops/launcher.h"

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

void Launcher::complete(const codegen::Launch& launch, device::ProductArguments& product) {
  const codegen::ProductTiles& tiles = launch.tiles;
  if (tiles.a_box_rows != 0) {
    product.a.map = map_of(device_, product.a.matrix, tiles.a_box_rows);
    product.b.map = map_of(device_, product.b.matrix, tiles.b_box_rows);
  }
  const std::int64_t down = launch.blocks(product.rows.most) / launch.blocks_per_group;
  const std::int64_t across = codegen::ceil_div(product.columns, tiles.columns);
  const std::int64_t splits =
      std::max(1, product.splitting.room_rows / std::max(1, product.rows.most));
  product.workers =
      static_cast<int>(std::min<std::int64_t>(down * across * splits, tiles.most_workers));
  product.pace = pace_;
  product.next_pace = next_pace_;
  if (product.workers > 0) std::swap(pace_, next_pace_);
}

}  // namespace kiln::runtime
