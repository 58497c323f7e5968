// A pass's tiles in shared memory, and their coordinates in global memory. Each side has operands 0
// and 1, in the order of the table in arguments.h.
#pragma once

#include "templates/ops/jagged_attention/row_stats.cuh"
#include "templates/ops/jagged_attention/steps.cuh"

namespace kiln::device {

template <class Spec, int kRows, int kWidth>
using HeadTile = StagedOperand<typename Spec::Element, kRows, false, kWidth>;

// The tiles of operands 0 (Q or K) and, if kCount is 2, 1 (dOut or V).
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
using ResidentTiles = HeadTiles<Spec, Spec::kTileRows, Spec::kResidentOperands>;

template <class Spec>
using StreamedTiles = HeadTiles<Spec, Spec::kStepRows, 2>;

template <class Spec>
using StepRowStats = StagedRowStats<Spec::kKeysResident ? Spec::kStepRows : 1>;

// The resident rows from `position` of the job's segment up to position `rows`.
KILN_DEVICE TileView resident_view(const Job& job, int position, int rows) {
  return {{0, job.resident.start + position, 0, job.head}, job.resident.start + rows};
}

template <class Spec>
KILN_DEVICE TileView streamed_view(const Job& job, const Step& step) {
  const int head = Spec::kKeysResident ? step.query_head : job.key_head;
  return {{0, job.streamed_start + step.position, 0, head},
          job.streamed_start + job.streamed_length};
}

// Writes a warp's rows of a result, from position `row` on.
template <class Spec, int kColumns>
KILN_DEVICE void write_result(Fragment<kColumns>& accumulators, WarpBuffer& buffer,
                              const MatrixGrid& grid, const Job& job, int row) {
  blank_rows_from(accumulators, job.resident.length - row, job.resident.bad);
  auto strips = in_whole_strips(accumulators);
  write_tile<typename Spec::Element, /*kHasShortcut=*/true>(
      strips, buffer, grid, resident_view(job, row, job.resident.span), Spec::kAligned);
}

}  // namespace kiln::device
