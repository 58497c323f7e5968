// How a call's sizes become the launches of its one kernel. This runs on every call.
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
  bool lanes_follow_walk;  // Neighbours in memory are steps apart, and not columns.
  bool writes_elements;
};

struct Phases {
  struct Grid {
    device::Schedule schedule;
    std::uint32_t blocks;
  };

  std::array<Grid, 4> grids{};  // Those with no blocks are passed over.
  std::size_t workspace_bytes = 0;
};

// Throws std::invalid_argument if a grid would be too large.
Phases schedule_phases(const Traversal& traversal, const Sizing& sizing, const WalkSizes& sizes);

}  // namespace kiln::codegen
