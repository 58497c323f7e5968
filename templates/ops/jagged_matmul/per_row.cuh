// A product for each packed row. Such matrices are mostly far smaller than a block's tile, so a
// warp takes one fragment of a result, and reads its operands straight from memory at any strides.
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
  using Sums = Fragment<kPerRowColumns>;
  static constexpr int kWarps = kPerRowThreads / kWarpSize;

  // An operand from some row on, with zeros all round it. Its columns are the depth.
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
      const FragmentCoord place{row, depth};
      return bits(place.own_row(0), place.own_column(0)) |
             bits(place.own_row(0), place.own_column(1)) << 16;
    }
  };

  // The corner's batch is the packed row.
  KILN_DEVICE static void work(const Arguments& arguments, const GridIndex& corner) {
    const int row = corner.batch;
    const Rows rows = rows_at(
        arguments, arguments.merges ? 0 : segment_with(arguments.segments, row, /*by_warp=*/true));
    Sums sums = {};
    if (rows.bad) blank_rows_from(sums, 0, rows.bad);
    const bool is_inside = row >= rows.start && row < rows.start + rows.length;
    const int end_head = arguments.out.heads.extent == 1 ? arguments.heads : corner.head + 1;
#pragma unroll 1
    for (int head = corner.head; head < end_head && is_inside; ++head) {
      multiply(sums, Reader(arguments.a.grid, {0, corner.row, row, head}),
               Reader(arguments.b.grid, {0, corner.column, row, head}));
    }
    write_tile<T>(sums, static_cast<WarpBuffer*>(dynamic_shared())[warp_index()], arguments.out,
                  {corner, arguments.out.rows.extent}, arguments.out_in_vectors);
  }

  KILN_DEVICE static void multiply(Sums& sums, const Reader& a, const Reader& b) {
#pragma unroll 1
    for (int depth = 0; depth < a.grid.columns.extent; depth += kSame<T, float> ? 1 : 16) {
      if constexpr (kSame<T, float>) {
        add_floats(sums, a, b, depth);
      } else {
        add_squares(sums, a, b, depth);
      }
    }
  }

  KILN_DEVICE static void add_floats(Sums& sums, const Reader& a, const Reader& b, int depth) {
    const FragmentCoord place = {};
    const float rows[] = {float_from_bits(a.bits(place.own_row(0), depth)),
                          float_from_bits(a.bits(place.own_row(1), depth))};
#pragma unroll
    for (int j = 0; j < Sums::kPerRow; ++j) {
      if (column_offset(j) >= b.rows) break;
      const float column = float_from_bits(b.bits(place.own_column(j), depth));
      sums.at(0, j) = multiply_add(rows[0], column, sums.at(0, j));
      sums.at(1, j) = multiply_add(rows[1], column, sums.at(1, j));
    }
  }

  KILN_DEVICE static void add_squares(Sums& sums, const Reader& a, const Reader& b, int depth) {
    const Bits<16> square = {
        {a.block(0, depth), a.block(8, depth), a.block(0, depth + 8), a.block(8, depth + 8)}};
#pragma unroll
    for (int column = 0; column < kPerRowColumns; column += 16) {
      if (column >= b.rows) break;
      const u32 blocks[] = {b.block(column, depth), b.block(column, depth + 8),
                            b.block(column + 8, depth), b.block(column + 8, depth + 8)};
      mma<T>(&sums.sums[column / 2], square, blocks[0], blocks[1]);
      mma<T>(&sums.sums[column / 2 + 4], square, blocks[2], blocks[3]);
    }
  }
};

}  // namespace kiln::device
