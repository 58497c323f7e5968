// Turns a call's sizes into the grid and schedule of each launch of its kernel. This runs on every
// call.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "codegen/ops/jagged_evaluate/problem.h"

namespace kiln::codegen {

struct WalkSizes {
  device::Segments segments;
  device::Columns columns;
  int row_steps;
  bool lanes_follow_walk;  // The walked axis is the innermost in memory, not the columns.
  bool writes_elements;
};

struct Phases {
  struct Grid {
    device::Schedule schedule;
    std::uint32_t blocks;
  };

  std::array<Grid, 4> grids{};  // One for each Phase. Those with no blocks are not launched.
  std::size_t workspace_bytes = 0;
};

// Throws std::invalid_argument if a grid would be too large.
Phases schedule_phases(const Traversal& traversal, const Launch& launch, const WalkSizes& sizes);

// No fewer states than the workspace of any plan holds, for these sizes or for fewer rows or
// segments. The sizes are those of a vector of 1.
std::int64_t most_partial_states(Scope scope, const WalkSizes& sizes);

}  // namespace kiln::codegen
