// Loads tiles of a MatrixGrid into shared memory, by TMA or cp.async, and stores accumulator
// fragments to one. Jagged attention and the grouped GEMMs share these.
#pragma once

#include "templates/gemm/portable_pipeline.cuh"
#include "templates/gemm/write_fragment.cuh"
#include "templates/segments/tile_view.h"

namespace kiln::device {

// The part of a matrix from `corner` on. It reads as zeros from `end_row` on, and past the last
// column.
struct TileView {
  GridIndex corner;
  int end_row;
};

template <class T>
KILN_DEVICE T* address_in(const MatrixGrid& grid, const GridIndex& at) {
  return static_cast<T*>(grid.data) + at.column * grid.columns.stride + at.row * grid.rows.stride +
         at.batch * grid.batch.stride + at.head * grid.heads.stride;
}

// One thread calls this. Only packed rows can stop early (see tile_view.h): otherwise the view must
// end where its matrix does. If the operand's boxes are shorter than the tile, they land from
// `line` on.
template <bool kPacked, class Staged>
KILN_DEVICE void tma_load_tile(Staged& staged, const GridOperand& operand, const TileView& view,
                               Barrier* barrier, int line = 0) {
  GridIndex at = view.corner;
  at.head = min(at.head, operand.grid.heads.extent - 1);  // An axis of extent 1 is broadcast.
  if constexpr (kPacked) {
    const int rows = max(0, view.end_row - at.row);
    // TMA may touch a window's last row even when it only fills zeros, so that row must exist.
    at = {at.column, kWindowRows - rows, rows > 0 ? at.row + rows : 1, at.head};
  } else {
    at.batch = min(at.batch, operand.grid.batch.extent - 1);
  }
#pragma unroll
  for (int box = 0; box < Staged::kBoxes; ++box, at.column += Staged::kLine)
    tma_load(staged.lines[box * Staged::kBoxLines + line], operand.map,
             {at.column, at.row, at.batch, at.head, kPacked ? kWindowRows : 0}, barrier);
}

// Loads 16 bytes of a row, an element at a time. All but the first `count` elements are zeros.
template <class T>
KILN_DEVICE Pack<T, kWidestAccess / sizeof(T)> gather_unit(const T* first, i64 stride, int count) {
  Pack<T, kWidestAccess / sizeof(T)> unit = {};
#pragma unroll
  for (int i = 0; i < kWidestAccess / static_cast<int>(sizeof(T)); ++i) {
    const u32 element = i < count ? load_global<sizeof(T)>(first + i * stride).words[0] : 0;
    unit.bits.words[i / unit.kPerWord] |= element << (i % unit.kPerWord * 16);
  }
  return unit;
}

// Copies 16 bytes of a row, of which the first `count` elements exist. With Spec::kAligned, which
// promises TMA's alignment, it uses cp.async. Otherwise it uses plain loads, and takes any strides.
template <class Spec, class T>
KILN_DEVICE void copy_unit(T* destination, const MatrixGrid& grid, const T* source, int count) {
  if (count <= 0) source = static_cast<T*>(grid.data);
  if constexpr (Spec::kAligned) {
    copy_async(destination, source, min<int>(max(count, 0), kWidestAccess / sizeof(T)) * sizeof(T));
  } else {
    *reinterpret_cast<Bits<kWidestAccess>*>(destination) =
        gather_unit(source, grid.columns.stride, count).bits;
  }
}

// The whole block calls this, and then waits as for copy_async().
template <class Spec, class Staged>
KILN_DEVICE void copy_tile(Staged& staged, const MatrixGrid& grid, const TileView& view) {
  using T = typename Staged::Element;
  using Copier = WholeTileCopier<Spec::kThreads, Staged>;
  if constexpr (Spec::kAligned && Copier::kIsPossible) {
    if (view.corner.row + Staged::kBoxLines <= view.end_row &&
        view.corner.column + Staged::kColumns <= grid.columns.extent) {
      return Copier(address_in<T>(grid, view.corner), grid.rows.stride).copy(staged);
    }
  }
  for_each_unit<Spec::kThreads>(staged, [&](T* destination, int box, int line, int position) {
    GridIndex at = view.corner;
    at.row += line;
    at.column += box * Staged::kLine + position;
    copy_unit<Spec>(destination, grid, address_in<T>(grid, at),
                    at.row < view.end_row ? grid.columns.extent - at.column : 0);
  });
}

// What the rows outside a segment hold: zeros, or NaN if the segment is bad.
KILN_DEVICE float blank_value(bool bad) { return bad ? not_a_number() : 0; }

template <int kColumns>
KILN_DEVICE void blank_rows_from(Fragment<kColumns>& fragment, int first, bool bad) {
  if (first >= kFragmentRows) return;
#pragma unroll
  for (int i = 0; i < 2 * Fragment<kColumns>::kPerRow; ++i) {
    if (FragmentCoord{}.own_row(i % 2) >= first) fragment.at(i % 2, i / 2) = blank_value(bad);
  }
}

// A whole warp calls this. `in_vectors` promises that every row of the grid is whole, aligned
// vectors. kHasShortcut adds a path for tiles that cross no edge, which takes a few more registers.
template <class T, bool kHasShortcut = false, int kColumns>
KILN_DEVICE void write_tile(Fragment<kColumns>& fragment, WarpBuffer& buffer,
                            const MatrixGrid& grid, const TileView& view, bool in_vectors) {
  const int rows = view.end_row - view.corner.row;
  const int columns = grid.columns.extent - view.corner.column;
  if (rows <= 0) return;
  T* const corner = address_in<T>(grid, view.corner);
  const auto start_of = [&](int row) { return corner + row * grid.rows.stride; };
  if (kHasShortcut && in_vectors && rows >= kFragmentRows && columns >= kColumns)
    return write_whole<T>(fragment, buffer, corner, grid.rows.stride);
  if (in_vectors) return write_vectors<T>(fragment, buffer, start_of, rows, columns);
  for_each_element(fragment, buffer, rows, columns, [&](int row, int column, float value) {
    Pack<T, 1>::round({value}).store(start_of(row) + column * grid.columns.stride);
  });
}

}  // namespace kiln::device
