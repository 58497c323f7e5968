// The copy engine.
#pragma once

#include "templates/host/barrier.cuh"
#include "templates/host/tensor_map.h"

namespace kiln::device {
namespace host {

// Where the byte that would be at `address` lies in a swizzled box.
template <class T>
KILN_DEVICE T* swizzled(T* address) {
  const u64 number = reinterpret_cast<u64>(address);
  return reinterpret_cast<T*>(number ^ number / kLineBytes % 8 * 16);
}

// Until the box lands it is poison, which exposes a stage that is refilled while still in use.
[[gnu::noinline]] inline void start_box(void* shared, const TensorMap& map, GridIndex corner,
                                        Barrier* barrier) {
  constexpr int kColumns = kLineBytes / sizeof(u16);
  const auto& boxed = reinterpret_cast<const BoxedGrid&>(map);
  require_aligned(shared, 8 * kLineBytes);
  __builtin_memset(shared, kPoison, boxed.box_rows * kLineBytes);
  initialised(barrier);
  defer(Queue::kBackground, [=, grid = boxed.grid, lines = boxed.box_rows] {
    const auto has = [](MatrixGrid::Axis axis, i64 at) { return at >= 0 && at < axis.extent; };
    const bool has_matrix = has(grid.batch, corner.batch) && has(grid.heads, corner.head);
    const i64 matrix = corner.batch * grid.batch.stride + corner.head * grid.heads.stride;
    for (int i = 0; i < lines * kColumns; ++i) {
      const i64 row = i64{corner.row} + i / kColumns;
      const i64 column = i64{corner.column} + i % kColumns;
      const bool inside = has_matrix && has(grid.rows, row) && has(grid.columns, column);
      *swizzled(static_cast<u16*>(shared) + i) =
          inside ? static_cast<const u16*>(grid.data)[matrix + row * grid.rows.stride + column] : 0;
    }
    count_at(barrier, 0, lines * kLineBytes);
  });
}

KILN_DEVICE void require_room_for_box(const void* shared, const TensorMap& map) {
  require_shared(shared, reinterpret_cast<const BoxedGrid&>(map).box_rows * kLineBytes);
}

}  // namespace host

KILN_DEVICE void copy_box(void* shared, const TensorMap& map, const GridIndex& corner,
                          Barrier* barrier) {
  host::require_room_for_box(shared, map);
  host::start_box(shared, map, corner, barrier);
}

KILN_DEVICE void copy_box(void* shared, const TensorMap& map, int row, int column,
                          Barrier* barrier) {
  copy_box(shared, map, {column, row, 0, 0}, barrier);
}

KILN_DEVICE void copy_box_to_cluster(void* shared, const TensorMap& map, int row, int column,
                                     Barrier* barrier, int blocks) {
  host::require_room_for_box(shared, map);
  for (int rank = 0; rank < blocks; ++rank) {
    host::start_box(in_block(static_cast<char*>(shared), rank), map, {column, row, 0, 0},
                    in_block(barrier, rank));
  }
}

KILN_DEVICE void prefetch_box(const TensorMap& /*map*/, int /*row*/, int /*column*/) {}

}  // namespace kiln::device
