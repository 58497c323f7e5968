// The portable GEMM main loop, for any GPU and for fp32: persistent and multistage, with cp.async.
//
// There is no warp specialisation. All threads load A and B, with zeros past their edges. Each warp
// then multiplies its own rows of the tile and runs the epilogue on them. The pipeline itself is in
// portable_pipeline.cuh.
#pragma once

#include "templates/gemm/portable_pipeline.cuh"
#include "templates/gemm/tile_schedule.cuh"

namespace kiln::device {

template <class Spec, class Epilogue>
class PortableLoop {
 public:
  using Arguments = GemmWith<typename Epilogue::Arguments>;

  KILN_DEVICE static void run(const Arguments& arguments) {
    begin_gemm(arguments.gemm);
    if (!Epilogue::is_needless(arguments)) multiply_tiles(arguments);
    end_gemm(arguments.gemm);
  }

 private:
  using T = typename Spec::Element;
  static constexpr int kUnit = kWidestAccess / sizeof(T);

  KILN_DEVICE static void multiply_tiles(const Arguments& arguments) {
    const GemmArguments& gemm = arguments.gemm;
    const TileSchedule<Spec> schedule(gemm);
    PortablePipeline<Spec> pipeline(schedule.tickets());
    const auto next_ticket = [&] { return pipeline.next_ticket(); };
    schedule.for_each(next_ticket, [&](const Tile& tile) {
      const auto a = copier_for<decltype(Stage<Spec>::a)>(gemm.a.matrix, tile.row);
      const auto b = copier_for<decltype(Stage<Spec>::b)>(gemm.b.matrix, tile.column);
      const int whole_steps =
          min(count_whole_steps<decltype(Stage<Spec>::a)>(gemm.a.matrix, tile.row),
              count_whole_steps<decltype(Stage<Spec>::b)>(gemm.b.matrix, tile.column));
      int step = tile.first_step - 1;
      const auto fetch_next = [&](Stage<Spec>& stage) {
        step = schedule.next_step(tile, step + 1);
        if (step < whole_steps) {
          a.copy(stage.a, step);
          b.copy(stage.b, step);
        } else {
          fetch_at_edge(stage.a, gemm.a.matrix, tile.row, step);
          fetch_at_edge(stage.b, gemm.b.matrix, tile.column, step);
        }
      };
      const auto finish = [&](Fragment<Spec::kTileColumns>& fragment, int row, WarpBuffer& buffer) {
        const FragmentCoord coord{tile.row + row, tile.column, tile.split, schedule.rows()};
        if (coord.is_wanted()) Epilogue(arguments, coord).run(fragment, buffer);
      };
      pipeline.multiply(tile.steps, fetch_next, finish);
    });
  }

  template <class Staged>
  KILN_DEVICE static auto copier_for(const Matrix& matrix, int first_row) {
    const auto [top, left] = Staged::corner(0, first_row, 0);
    return WholeTileCopier<Spec::kThreads, Staged>(
        static_cast<const T*>(matrix.data) + top * matrix.stride + left, matrix.stride);
  }

  // The first steps, whose tiles cross no edge of the matrix.
  template <class Staged>
  KILN_DEVICE static int count_whole_steps(const Matrix& matrix, int first_row) {
    const int rows = Staged::kTransposed ? matrix.columns : matrix.rows;
    const int depth = Staged::kTransposed ? matrix.rows : matrix.columns;
    return first_row + Staged::kRows <= rows ? depth / Staged::kDepth : 0;
  }

  template <class Staged>
  KILN_DEVICE static void fetch_at_edge(Staged& staged, const Matrix& matrix, int first_row,
                                        int step) {
    for_each_unit<Spec::kThreads>(staged, [&](T* destination, int box, int line, int position) {
      const auto corner = Staged::corner(box, first_row, step);
      const int row = corner.row + line;
      const int column = corner.column + position;
      const int count = row < matrix.rows ? min(matrix.columns - column, kUnit) : 0;
      const T* source =
          static_cast<const T*>(matrix.data) + (count > 0 ? row * matrix.stride + column : 0);
      copy_async(destination, source, max(count, 0) * sizeof(T));
    });
  }
};

}  // namespace kiln::device
