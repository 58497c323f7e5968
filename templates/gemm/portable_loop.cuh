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
    pdl_launch_dependents();
    pdl_wait();
    if (block_index() == 0 && thread_index() == 0) *arguments.gemm.next_pace = {};
    if (Epilogue::is_needless(arguments)) return;
    const TileSchedule<Spec> schedule(arguments.gemm);
    schedule.for_each([&](const Tile& tile) {
      int step = tile.first_step - 1;
      const auto fetch_next = [&](Stage<Spec>& stage) {
        step = schedule.next_step(tile, step + 1);
        fetch(stage.a, arguments.gemm.a.matrix, tile.row, step);
        fetch(stage.b, arguments.gemm.b.matrix, tile.column, step);
      };
      const auto finish = [&](Fragment<Spec::kTileColumns>& fragment, int row, WarpBuffer& buffer) {
        const FragmentCoord coord{tile.row + row, tile.column, tile.split, schedule.rows()};
        if (coord.is_wanted()) Epilogue(arguments, coord).run(fragment, buffer);
      };
      PortablePipeline<Spec>::multiply(tile.steps, fetch_next, finish);
    });
  }

 private:
  using T = typename Spec::Element;

  template <class Staged>
  KILN_DEVICE static void fetch(Staged& staged, const Matrix& matrix, int first_row, int step) {
    constexpr int kUnit = kWidestAccess / sizeof(T);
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
