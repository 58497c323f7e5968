// A GEMM's epilogue as a kernel of its own, for a product that cuBLAS has left in memory in fp32.
//
// Each warp loads one fragment of 16 rows by kTileColumns, as a main loop would have handed it
// over. Four lanes read a whole sector, so the loads need no staging.
#pragma once

#include "templates/gemm/fragment.cuh"

namespace kiln::device {

// The product is the arguments' A. Its rows have room for whole tiles.
template <class Spec, class Epilogue>
struct EpilogueAlone {
  using Arguments = GemmWith<typename Epilogue::Arguments>;

  KILN_DEVICE static void run(const Arguments& arguments) {
    if (Epilogue::is_needless(arguments)) return;
    constexpr int kWarps = Spec::kThreads / kWarpSize;
    const Matrix& product = arguments.gemm.a.matrix;
    const u32 across = ceil_div(product.columns, Spec::kTileColumns);
    const FragmentCoord coord{
        static_cast<int>(block_index() / across * kWarps + warp_index()) * kFragmentRows,
        static_cast<int>(block_index() % across) * Spec::kTileColumns, 0, product.rows};
    Fragment<Spec::kTileColumns> fragment;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float* own = static_cast<const float*>(product.data) + coord.own_column(0) +
                         min(coord.own_row(half), product.rows - 1) * product.stride;
#pragma unroll
      for (int j = 0; j < fragment.kPerRow; j += 2) {
        const Floats<2> pair = Pack<float, 2>::load(own + column_offset(j)).unpack();
        fragment.at(half, j) = pair[0];
        fragment.at(half, j + 1) = pair[1];
      }
    }
    zero_past(fragment, product.columns - coord.own_column(0));
    Epilogue(arguments, coord).run(fragment, static_shared<WarpBuffer, kWarps>()[warp_index()]);
  }

  // As a main loop would have, whatever the memory holds there.
  KILN_DEVICE static void zero_past(Fragment<Spec::kTileColumns>& fragment, int end) {
    if (end >= Spec::kTileColumns) return;
#pragma unroll
    for (int j = 0; j < fragment.kPerRow; ++j) {
      if (column_offset(j) >= end) fragment.at(0, j) = fragment.at(1, j) = 0;
    }
  }
};

}  // namespace kiln::device
