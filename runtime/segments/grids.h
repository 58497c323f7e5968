// Tensors as the grids of matrices that products and attention take.
#pragma once

#include <cstdint>

#include "runtime/segments/jagged_tensor.h"
#include "runtime/target/device.h"
#include "templates/segments/tile_view.h"

namespace kiln::runtime {

inline constexpr device::MatrixGrid::Axis kAbsentAxis = {1, 0};

// Refuses a tensor with an axis that a grid cannot count.
void check_extents(const JaggedTensor& tensor);

// Refuses a tensor that is dense, or whose offsets and lengths are not those of `model`.
void check_structure(const JaggedTensor& tensor, const JaggedTensor& model);

// A grid's count of jobs, if the kernels can number so many.
std::uint32_t checked_jobs(std::int64_t tiles, std::int64_t jobs_per_tile);

// Whether rows start at multiples of 16 bytes, with adjacent columns, as the copy engine needs.
bool is_aligned(const device::MatrixGrid& grid, DType dtype);

// The same, and the rows end at such multiples too.
bool is_in_vectors(const device::MatrixGrid& grid, DType dtype);

// With a map if `box_rows` is not 0. Packed rows get the windows of templates/segments/tile_view.h.
device::GridOperand operand_for(const Device& device, device::MatrixGrid grid, bool is_packed,
                                int box_rows);

}  // namespace kiln::runtime
