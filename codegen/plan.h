#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include "codegen/arithmetic.h"
#include "codegen/fields.h"
#include "codegen/kernel_spec.h"

namespace kiln::codegen {

// What launching a GEMM takes beyond its kernel.
struct TileShape {
  int columns = 0;
  int max_workers = 0;  // Clusters that the device holds at once.
  int a_box_rows = 0;   // For the operands' tensor maps. 0 if it takes none.
  int b_box_rows = 0;
  int trims_a = 0;      // 1 if its box need have no more rows than A has.
  int fewest_keys = 0;  // For attention: how many a query must see for the kernel to be worth it.
  int max_pieces = 0;   // And how many pieces of long keys fill the device.
};

// What launching a kernel over jagged tensors takes beyond that kernel.
struct ChunkSizes {
  int vector = 1;         // Elements in one access.
  int steps = 0;          // Vectors that one thread takes from a full chunk of a segment.
  int whole_tiles = 0;    // The most such chunks that a reduction takes as one.
  int group_columns = 0;  // The most results that a block can merge.
  int state_bytes = 0;    // Room for the reductions behind one result.
};

// The row count is an argument, so a launch holds the rule for its grid and not the grid.
struct Launch {
  KernelSpec kernel;
  int blocks_per_group = 1;
  int rows_per_group = 0;  // 0 means one group, whatever the row count.
  int fewest_rows = 0;     // That the grid is made for.
  bool overlaps_previous = false;
  int role = 0;  // For an operator that launches its kernels one by one.
  TileShape tiles = {};
  ChunkSizes chunks = {};

  // For a user's kernel: its own rule for the grid, and the values that it was planned with.
  std::string grid = {};
  std::vector<std::int64_t> values = {};

  std::int64_t blocks(std::int64_t rows) const {
    rows = std::max<std::int64_t>(rows, fewest_rows);
    return (rows_per_group == 0 ? 1 : ceil_div(rows, rows_per_group)) * blocks_per_group;
  }
};

// The choices that are worth timing. Those in one group interact, so tuning tries them in every
// combination, and it takes the groups in order. A planner refuses what cannot run.
using TuningSpace = std::vector<Choices>;

// How to run one problem on one kind of device.
struct Plan {
  std::vector<Launch> launches;
  std::vector<Field> config;  // The choices behind them.
  TuningSpace space = {};
};

}  // namespace kiln::codegen
