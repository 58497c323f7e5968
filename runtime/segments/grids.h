// Checks and TMA tensor maps for the batches of matrices (MatrixGrid) that attention and the
// grouped GEMMs take.
#pragma once

#include <cstdint>

#include "runtime/segments/jagged_tensor.h"
#include "runtime/target/device.h"
#include "templates/segments/tile_view.h"

namespace kiln::runtime {

inline constexpr device::MatrixGrid::Axis kAbsentAxis = {1, 0};

// Refuses a tensor with an extent above kMaxPackedRows, since the kernels index in 32 bits.
void check_extents(const JaggedTensor& tensor);

// Refuses a tensor that is dense, or whose offsets and lengths are not those of `model`.
void check_structure(const JaggedTensor& tensor, const JaggedTensor& model);

// Returns tiles * jobs_per_tile, or refuses a count too large for the kernels' 32-bit job numbers.
std::uint32_t checked_jobs(std::int64_t tiles, std::int64_t jobs_per_tile);

// Whether rows start at multiples of 16 bytes and have adjacent columns, as TMA needs.
bool is_aligned(const device::MatrixGrid& grid, DType dtype);

// The same, and the rows end at such multiples too.
bool is_in_vectors(const device::MatrixGrid& grid, DType dtype);

// Adds a tensor map, unless `box_rows` is 0. Packed rows get the overlapping windows that
// templates/segments/tile_view.h describes.
device::GridOperand operand_for(const Device& device, device::MatrixGrid grid, bool is_packed,
                                int box_rows);

}  // namespace kiln::runtime
