#include "runtime/segments/grids.h"

#include <algorithm>
#include <array>
#include <initializer_list>

#include "runtime/support/reject.h"

namespace kiln::runtime {
namespace {

using device::kWidestAccess;
using device::MatrixGrid;

// Below 2^31, with room for the job numbers that blocks draw past the last.
constexpr std::int64_t kMaxJobs = 2'000'000'000;

}  // namespace

void check_extents(const JaggedTensor& tensor) {
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    if (tensor.extent(axis) > device::kMaxPackedRows)
      tensor.reject_shape("have at most 10^9 rows in all, and no larger extent");
  }
}

void check_structure(const JaggedTensor& tensor, const JaggedTensor& model) {
  if (!tensor.is_jagged() || !tensor.shares_structure_with(model)) {
    reject("{} must have the very offsets and lengths that {} has, and as many rows",
           tensor.values().name(), model.values().name());
  }
}

std::uint32_t checked_jobs(std::int64_t tiles, std::int64_t jobs_per_tile) {
  if (tiles > 0 && jobs_per_tile > kMaxJobs / tiles)
    reject("the call has more than 2 * 10^9 tiles; split it");
  return static_cast<std::uint32_t>(tiles * jobs_per_tile);
}

bool is_aligned(const MatrixGrid& grid, DType dtype) {
  const auto suits = [&](const MatrixGrid::Axis& axis) {
    return axis.extent >= 1 && axis.stride >= 0 && axis.stride < device::kWrappingStride &&
           axis.stride * size_of(dtype) % kWidestAccess == 0;
  };
  const bool has_adjacent_columns =
      grid.columns.extent == 1 || (grid.columns.extent > 1 && grid.columns.stride == 1);
  return reinterpret_cast<std::uintptr_t>(grid.data) % kWidestAccess == 0 && has_adjacent_columns &&
         (grid.rows.stride != 0 || grid.rows.extent == 1) &&
         std::ranges::all_of(std::initializer_list{grid.rows, grid.batch, grid.heads}, suits);
}

bool is_in_vectors(const MatrixGrid& grid, DType dtype) {
  return is_aligned(grid, dtype) && grid.columns.extent % (kWidestAccess / size_of(dtype)) == 0;
}

device::GridOperand operand_for(const Device& device, MatrixGrid grid, bool is_packed,
                                int box_rows) {
  if (box_rows == 0) return {{}, grid};
  constexpr int kElementBytes = 2;
  for (MatrixGrid::Axis* axis : {&grid.batch, &grid.heads}) {
    if (axis->stride == 0) *axis = kAbsentAxis;
  }
  std::array axes = {grid.columns, grid.rows, grid.batch, grid.heads, kAbsentAxis};
  // The CUDA driver wants a valid stride even for an axis of extent 1.
  for (MatrixGrid::Axis& axis : axes) {
    if (axis.extent == 1) axis.stride = kWidestAccess / kElementBytes;
  }
  axes[0].stride = 1;
  if (is_packed) {
    const auto [rows, stride] = axes[1];
    axes[1] = {device::kWindowRows, stride};
    axes[2] = {rows + 1, stride};
    axes[4] = {device::kWindowRows + 1, device::kWrappingStride - stride};
  }
  return {device.tensor_map(grid.data, axes, box_rows), grid};
}

}  // namespace kiln::runtime
