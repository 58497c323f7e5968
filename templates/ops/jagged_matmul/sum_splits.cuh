// The split-K reduction for contracted_tiles.cuh:
//
//   out[b] = sum over i < splits of partial[b * splits + i]    each [heads, M, N]
//
// A thread adds up one element's fp32 partial results in a fixed order, so the sum is
// deterministic.
#pragma once

#include "templates/ops/jagged_matmul/structure.cuh"
#include "templates/segments/tile_view.cuh"

namespace kiln::device {

template <class Spec>
struct SumSplits {
  using Arguments = MatmulArguments;

  KILN_DEVICE static void run(const Arguments& arguments) {
    if (is_contracted_already(arguments)) return;
    const MatrixGrid& out = arguments.out;
    const int element = static_cast<int>(block_index()) * kSumSplitsThreads + thread_index();
    const int row = element / out.columns.extent;
    const int matrix = row / out.rows.extent;
    const GridIndex at = {element % out.columns.extent, row % out.rows.extent,
                          matrix / out.heads.extent, matrix % out.heads.extent};
    if (at.batch >= out.batch.extent) return;
    const float* first = address_in<float>(
        arguments.sums, {at.column, at.row, at.batch * arguments.splits, at.head});
    float sum = 0;
#pragma unroll 8
    for (int split = 0; split < arguments.splits; ++split)
      sum += first[split * arguments.sums.batch.stride];
    using T = typename Spec::Element;
    Pack<T, 1>::round({sum}).store(address_in<T>(out, at));
  }
};

}  // namespace kiln::device
