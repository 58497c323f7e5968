// A batched GEMM of small matrices, one for each packed row r and head:
//
//   out[r] = A[r] * B[r]^T    A: [rows, M, K], B: [rows, N, K], out: [rows, M, N]
//
// The matrices are mostly far smaller than a block's tile, so each warp computes a 16 x
// kPerRowColumns tile alone. It loads its operands straight from global memory into registers, at
// any strides, and multiplies by mma, or for fp32 by FMAs.
#pragma once

#include "templates/ops/jagged_matmul/structure.cuh"
#include "templates/segments/tile_view.cuh"

namespace kiln::device {

template <class Spec>
class PerRowMatmul {
 public:
  using Arguments = MatmulArguments;

  KILN_DEVICE static void run(const Arguments& arguments) {
    check_segments<kPerRowThreads>(arguments);
    const MatrixGrid& out = arguments.out;
    const u32 across = ceil_div(out.columns.extent, kPerRowColumns);
    const u32 tiles = across * ceil_div(out.rows.extent, kFragmentRows);
#pragma unroll 1
    for (u32 job = block_index() * kWarps + warp_index(); job < arguments.max_jobs;
         job += arguments.workers * kWarps) {
      const int matrix = static_cast<int>(job / tiles);
      work(arguments, {static_cast<int>(job % across * kPerRowColumns),
                       static_cast<int>(job % tiles / across * kFragmentRows),
                       matrix / out.heads.extent, matrix % out.heads.extent});
    }
  }

 private:
  using T = typename Spec::Element;
  using Accumulators = Fragment<kPerRowColumns>;
  static constexpr int kWarps = kPerRowThreads / kWarpSize;

  // An operand from some row on, which reads as zeros out of bounds. Its columns are K.
  struct Reader {
    const MatrixGrid& grid;
    const T* first;
    int rows;

    KILN_DEVICE Reader(const MatrixGrid& grid, const GridIndex& corner)
        : grid(grid), first(address_in<T>(grid, corner)), rows(grid.rows.extent - corner.row) {}

    KILN_DEVICE u32 bits(int row, int depth) const {
      if (row >= rows || depth >= grid.columns.extent) return 0;
      return load_global<sizeof(T)>(first + row * grid.rows.stride + depth * grid.columns.stride)
          .words[0];
    }

    // This lane's two elements of an 8 x 8 block.
    KILN_DEVICE u32 block(int row, int depth) const {
      const FragmentCoord coord{row, depth};
      return bits(coord.own_row(0), coord.own_column(0)) |
             bits(coord.own_row(0), coord.own_column(1)) << 16;
    }
  };

  // corner.batch is the packed row.
  KILN_DEVICE static void work(const Arguments& arguments, const GridIndex& corner) {
    const int row = corner.batch;
    const Rows rows = rows_at(
        arguments, arguments.merges ? 0 : segment_with(arguments.segments, row, /*by_warp=*/true));
    Accumulators accumulators = {};
    if (rows.bad) blank_rows_from(accumulators, 0, rows.bad);
    const bool is_inside = row >= rows.start && row < rows.start + rows.length;
    const int end_head = arguments.out.heads.extent == 1 ? arguments.heads : corner.head + 1;
#pragma unroll 1
    for (int head = corner.head; head < end_head && is_inside; ++head) {
      multiply(accumulators, Reader(arguments.a.grid, {0, corner.row, row, head}),
               Reader(arguments.b.grid, {0, corner.column, row, head}));
    }
    write_tile<T>(accumulators, static_cast<WarpBuffer*>(dynamic_shared())[warp_index()],
                  arguments.out, {corner, arguments.out.rows.extent}, arguments.out_in_vectors);
  }

  KILN_DEVICE static void multiply(Accumulators& accumulators, const Reader& a, const Reader& b) {
#pragma unroll 1
    for (int depth = 0; depth < a.grid.columns.extent; depth += kSame<T, float> ? 1 : 16) {
      if constexpr (kSame<T, float>) {
        fma_step(accumulators, a, b, depth);
      } else {
        mma_step(accumulators, a, b, depth);
      }
    }
  }

  KILN_DEVICE static void fma_step(Accumulators& accumulators, const Reader& a, const Reader& b,
                                   int depth) {
    const FragmentCoord coord = {};
    const float rows[] = {float_from_bits(a.bits(coord.own_row(0), depth)),
                          float_from_bits(a.bits(coord.own_row(1), depth))};
#pragma unroll
    for (int j = 0; j < Accumulators::kPerRow; ++j) {
      if (column_offset(j) >= b.rows) break;
      const float column = float_from_bits(b.bits(coord.own_column(j), depth));
      accumulators.at(0, j) = multiply_add(rows[0], column, accumulators.at(0, j));
      accumulators.at(1, j) = multiply_add(rows[1], column, accumulators.at(1, j));
    }
  }

  KILN_DEVICE static void mma_step(Accumulators& accumulators, const Reader& a, const Reader& b,
                                   int depth) {
    const Bits<16> a_fragment = {
        {a.block(0, depth), a.block(8, depth), a.block(0, depth + 8), a.block(8, depth + 8)}};
#pragma unroll
    for (int column = 0; column < kPerRowColumns; column += 16) {
      if (column >= b.rows) break;
      const u32 blocks[] = {b.block(column, depth), b.block(column, depth + 8),
                            b.block(column + 8, depth), b.block(column + 8, depth + 8)};
      mma<T>(&accumulators.sums[column / 2], a_fragment, blocks[0], blocks[1]);
      mma<T>(&accumulators.sums[column / 2 + 4], a_fragment, blocks[2], blocks[3]);
    }
  }
};

}  // namespace kiln::device
