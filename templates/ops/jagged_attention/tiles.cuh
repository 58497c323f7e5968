// A pass's operands in shared memory, and where they come from and its results go.
//
// A driver gives a pass the two operands of each side through an object with these, for whole
// warps:
//
//   start_scores<n>(scores)      scores = own n * transposed other n
//   finish_scores(scores...)     waits for them all; own operands may not be used after it
//   start_sum<n>(sums, weights)  sums += weights * other n
//   finish_sums(sums...)
//   await_second()               comes before any use of other 1, or of facts()
//   release<n>()                 comes once, after the last use of other n
#pragma once

#include "templates/ops/jagged_attention/row_stats.cuh"
#include "templates/ops/jagged_attention/steps.cuh"

namespace kiln::device {

template <class Spec, int kRows, int kWidth>
using HeadTile = StagedOperand<typename Spec::Element, kRows, false, kWidth>;

// The first is as wide as a query, and the second as a value.
template <class Spec, int kRows, int kCount>
struct HeadTiles : HeadTiles<Spec, kRows, 1> {
  HeadTile<Spec, kRows, Spec::kValueSize> second;
};

template <class Spec, int kRows>
struct HeadTiles<Spec, kRows, 1> {
  HeadTile<Spec, kRows, Spec::kHeadSize> first;
};

template <int kNumber, class Tiles>
KILN_DEVICE auto& tile_of(Tiles& tiles) {
  if constexpr (kNumber == 0) {
    return tiles.first;
  } else {
    return tiles.second;
  }
}

template <class Spec>
using OwnTiles = HeadTiles<Spec, Spec::kTileRows, Spec::kOwnOperands>;

template <class Spec>
using OtherTiles = HeadTiles<Spec, Spec::kStepRows, 2>;

template <class Spec>
using StepRowStats = StagedRowStats<Spec::kOwnsKeys ? Spec::kStepRows : 1>;

// From a position in the job's segment on.
KILN_DEVICE TileView own_excerpt(const Job& job, int position, int rows) {
  return {{0, job.own.start + position, 0, job.head}, job.own.start + rows};
}

template <class Spec>
KILN_DEVICE TileView other_excerpt(const AttentionArguments& arguments, const Job& job,
                                   const Step& step) {
  const int head = Spec::kOwnsKeys ? step.query_head : step.query_head / arguments.group;
  return {{0, job.other_start + step.position, 0, head}, job.other_start + job.other_length};
}

// Writes a warp's rows of a result, from position `row` on.
template <class Spec, int kColumns>
KILN_DEVICE void write_result(Fragment<kColumns>& sums, WarpBuffer& buffer, const MatrixGrid& grid,
                              const Job& job, int row) {
  blank_rows_from(sums, job.own.length - row, job.own.bad);
  write_tile<typename Spec::Element>(sums, buffer, grid, own_excerpt(job, row, job.own.span),
                                     Spec::kAligned);
}

}  // namespace kiln::device
