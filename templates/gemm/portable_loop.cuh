// The main loop for every GPU, and for fp32: all threads copy, and each warp multiplies its rows.
#pragma once

#include "templates/gemm/fragment.cuh"
#include "templates/gemm/stage.cuh"
#include "templates/gemm/tile_schedule.cuh"
#include "templates/matrix_primitives.cuh"

namespace kiln::device {

template <class Spec, class Epilogue>
class PortableLoop {
 public:
  using Arguments = ProductWith<typename Epilogue::Arguments>;

  KILN_DEVICE static void run(const Arguments& arguments) {
    release_next_kernel();
    wait_for_previous_kernel();
    if (block_index() == 0 && thread_index() == 0) *arguments.product.next_pace = {};
    if (Epilogue::is_needless(arguments)) return;
    Shared& shared = *static_cast<Shared*>(dynamic_shared());
    const TileSchedule<Spec> schedule(arguments.product);
    schedule.for_each([&](const Tile& tile) {
      Sums sums[kFragments] = {};
      multiply_tile(sums, arguments.product, schedule, tile, shared);
      for_each_fragment(sums, [&](Sums& fragment, int index) {
        const Place place{tile.row + first_row(index), tile.column, tile.split, schedule.rows()};
        if (place.is_wanted())
          Epilogue(arguments, place).run(fragment, shared.buffers[warp_index()]);
      });
    });
  }

 private:
  using T = typename Spec::Element;
  using Sums = Fragment<Spec::kTileColumns>;

  static constexpr int kWarps = Spec::kThreads / kWarpSize;
  static constexpr int kFragments = Spec::kTileRows / kFragmentRows / kWarps;
  static constexpr int kLine = kLineBytes / sizeof(T);
  static constexpr int kUnit = kWidestAccess / sizeof(T);

  struct Shared {
    Stage<Spec> stages[Spec::kStages];
    WarpBuffer buffers[kWarps];
  };

  KILN_DEVICE static int first_row(int fragment) {
    return (warp_index() * kFragments + fragment) * kFragmentRows;
  }

  template <class Staged>
  KILN_DEVICE static void fetch(Staged& staged, const Matrix& matrix, int first_row, int step) {
    constexpr u32 kUnitsPerLine = kLine / kUnit;
#pragma unroll 2
    for (u32 unit = thread_index(); unit < sizeof staged / kWidestAccess; unit += Spec::kThreads) {
      const int box = unit / kUnitsPerLine / Staged::kBoxLines;
      const int line = unit / kUnitsPerLine % Staged::kBoxLines;
      const int position = unit % kUnitsPerLine * kUnit;
      const auto corner = Staged::corner(box, first_row, step);
      const int row = corner.row + line;
      const int column = corner.column + position;
      const int count = row < matrix.rows ? lesser(matrix.columns - column, kUnit) : 0;
      const T* source =
          static_cast<const T*>(matrix.data) + (count > 0 ? row * matrix.stride + column : 0);
      copy_async(staged.in_box(box, line, position), source, greater(count, 0) * sizeof(T));
    }
  }

  // The copies run kStages - 1 steps ahead of the products.
  KILN_DEVICE static void multiply_tile(Sums (&sums)[kFragments], const ProductArguments& product,
                                        const TileSchedule<Spec>& schedule, const Tile& tile,
                                        Shared& shared) {
    constexpr int kAhead = Spec::kStages - 1;
    int fetched = tile.first_step - 1;
#pragma unroll 1
    for (int step = -kAhead; step < tile.steps; ++step) {
      wait_for_copy_groups<kAhead - 1>();
      sync_block();  // This step's stage is whole, and everyone has left the one to be refilled.
      if (const int ahead = step + kAhead; ahead < tile.steps) {
        Stage<Spec>& stage = shared.stages[ahead % Spec::kStages];
        fetched = schedule.next_step(tile, fetched + 1);
        fetch(stage.a, product.a.matrix, tile.row, fetched);
        fetch(stage.b, product.b.matrix, tile.column, fetched);
      }
      commit_copies();
      if (step < 0) continue;
      if constexpr (kSame<T, float>) {
        multiply_floats(sums, shared.stages[step % Spec::kStages]);
      } else {
        multiply_halves(sums, shared.stages[step % Spec::kStages]);
      }
    }
  }

  // 16 x 16 of an operand, with its blocks down the left and then down the right.
  template <class Staged>
  KILN_DEVICE static Bits<16> load_square(Staged& staged, int row, int depth) {
    const int line = lane_index() % 8;
    row += lane_index() / 8 % 2 * 8;
    depth += lane_index() / 16 * 8;
    return load_blocks<Staged::kTransposed>(Staged::kTransposed ? staged.at(row, depth + line)
                                                                : staged.at(row + line, depth));
  }

  KILN_DEVICE static void multiply_halves(Sums (&sums)[kFragments], Stage<Spec>& stage) {
#pragma unroll 1
    for (int depth = 0; depth < kLine; depth += 16) {
      Bits<16> a[kFragments];
#pragma unroll
      for (int i = 0; i < kFragments; ++i) a[i] = load_square(stage.a, first_row(i), depth);
#pragma unroll
      for (int column = 0; column < Spec::kTileColumns; column += 16) {
        const Bits<16> b = load_square(stage.b, column, depth);
#pragma unroll
        for (int i = 0; i < kFragments; ++i) {
          warp_multiply<T>(&sums[i].sums[column / 2], a[i], b.words[0], b.words[2]);
          warp_multiply<T>(&sums[i].sums[column / 2 + 4], a[i], b.words[1], b.words[3]);
        }
      }
    }
  }

  // One unit of a row's depth.
  template <class Staged>
  KILN_DEVICE static Floats<kUnit> load_unit(Staged& staged, int row, int depth) {
    if constexpr (Staged::kTransposed) {
      return Floats<kUnit>::generate([&](int k) { return *staged.at(row, depth + k); });
    } else {
      return reinterpret_cast<const Pack<float, kUnit>*>(staged.at(row, depth))->unpack();
    }
  }

  // True fp32, in the same layout as the tensor cores leave their sums.
  KILN_DEVICE static void multiply_floats(Sums (&sums)[kFragments], Stage<Spec>& stage) {
    static_assert(kFragments == 1);
    const Place place{first_row(0), 0, 0, 0};
#pragma unroll 1
    for (int depth = 0; depth < kLine; depth += kUnit) {
      const Floats<kUnit> a[] = {load_unit(stage.a, place.own_row(0), depth),
                                 load_unit(stage.a, place.own_row(1), depth)};
#pragma unroll
      for (int j = 0; j < Sums::kPerRow; ++j) {
        const Floats<kUnit> b = load_unit(stage.b, place.own_column(j), depth);
#pragma unroll
        for (int i = 0; i < 2 * kUnit; ++i)
          sums[0].at(i % 2, j) = multiply_add(a[i % 2][i / 2], b[i / 2], sums[0].at(i % 2, j));
      }
    }
  }
};

}  // namespace kiln::device
