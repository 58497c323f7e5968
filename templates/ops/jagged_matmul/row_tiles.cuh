// The tile scheduler and epilogue of a grouped GEMM whose M is ragged:
//
//   out[rows of s] = A[rows of s] * B[s] + bias    A: [rows, K], B: [segments, K, N]
//
// Tiles cover the holes too, to write zeros there. A tile that is all hole takes one K step, of
// zeros.
#pragma once

#include "templates/gemm/rasterisation.cuh"
#include "templates/ops/jagged_matmul/structure.cuh"
#include "templates/segments/tile_view.cuh"

namespace kiln::device {

template <class Spec>
class RowTile {
 public:
  // Calls visit(tile) for each of this block's tiles. Whole warps call this.
  template <class NextTicket, class Visit>
  KILN_DEVICE static void for_each(const MatmulArguments& arguments, NextTicket next_ticket,
                                   Visit visit) {
    const u32 across = ceil_div(arguments.out.columns.extent, Spec::kTileColumns);
    const u32 per_row = across * arguments.heads;
    const int rows = static_cast<int>(arguments.segments.rows);
    const auto rows_of = [&](int number) {
      return arguments.follows_blas && number == 0 ? Rows{} : rows_at(arguments, number);
    };
    TileCursor<Spec::kTileRows> cursor;
#pragma unroll 1
    for (u32 job; (job = next_ticket()) < arguments.max_jobs;) {
      const SegmentTiles found =
          cursor.seek(job / per_row, count_segments(arguments), rows, rows_of);
      if (found.count == 0) return;
      const TileIndex index =
          rasterise<Spec::kBand>(job - found.first * per_row, found.count, per_row);
      RowTile tile(arguments, found.segment, index.down, index.across % across,
                   index.across / across);
      visit(tile);
    }
  }

  KILN_DEVICE int steps() const {
    const int depth = corner_.row < end_row_ ? arguments_.a.grid.columns.extent : 0;
    return shuffle(max(1, ceil_div(depth, kStepDepth)), 0);
  }

  // Calls fetch(A's view, B's view) for the next K step.
  template <class Fetch>
  KILN_DEVICE void next_step(Fetch fetch) {
    const int column = corner_.column;
    const GridIndex b = {Spec::kBTransposed ? column : depth_, Spec::kBTransposed ? depth_ : column,
                         corner_.batch, corner_.head};
    fetch(TileView{{depth_, corner_.row, 0, corner_.head}, end_row_},
          TileView{b, corner_.row < end_row_ ? arguments_.b.grid.rows.extent : 0});
    depth_ += kStepDepth;
  }

  KILN_DEVICE void finish(Fragment<Spec::kTileColumns>& fragment, int row,
                          WarpBuffer& buffer) const {
    row += corner_.row;
    if (row >= end_of_span_) return;
    for_each_strip(fragment, [&](Strip& strip, int column) {
      if constexpr (Spec::kBias) add_bias(strip, biases_[column / kStrip]);
      blank_rows_from(strip, end_row_ - row, bad_);
      write_tile<T>(strip, buffer, arguments_.out,
                    {{corner_.column + column, row, 0, corner_.head}, end_of_span_},
                    arguments_.out_in_vectors);
    });
  }

 private:
  using T = typename Spec::Element;
  static constexpr int kStepDepth = kPerLine<T>;

  KILN_DEVICE RowTile(const MatmulArguments& arguments, int segment, int down, int across, int head)
      : arguments_(arguments) {
    const Rows rows = rows_at(arguments, segment);
    corner_ = {across * Spec::kTileColumns, rows.start + down * Spec::kTileRows, max(segment, 0),
               head};
    end_row_ = rows.start + rows.length;
    end_of_span_ = rows.start + rows.span;
    bad_ = rows.bad;
    if constexpr (Spec::kBias) load_biases();
  }

  // Runs before the main loop, which hides the loads' latency.
  KILN_DEVICE void load_biases() {
#pragma unroll
    for (int i = 0; i < Spec::kTileColumns / kWarpSize; ++i) {
      const int column = corner_.column + i / 2 * kStrip + 2 * lane_index() + i % 2;
      biases_[i / 2][i % 2] =
          *address_in<T>(arguments_.bias, {min(column, arguments_.bias.columns.extent - 1)});
    }
  }

  KILN_DEVICE static void add_bias(Strip& strip, const T (&pair)[2]) {
#pragma unroll
    for (int j = 0; j < Strip::kPerRow; ++j) {
      const float bias = shuffle(to_float(pair[j % 2]), FragmentCoord{}.own_column(j) / 2);
      strip.at(0, j) += bias;
      strip.at(1, j) += bias;
    }
  }

  const MatmulArguments& arguments_;
  GridIndex corner_;  // In the result, except that `batch` selects the matrix of B.
  int end_row_;
  int end_of_span_;
  bool bad_;
  int depth_ = 0;
  T biases_[Spec::kTileColumns / kStrip][2];  // A lane has two adjacent columns per strip.
};

}  // namespace kiln::device
