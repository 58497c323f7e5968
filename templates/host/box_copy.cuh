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
[[gnu::noinline]] inline void start_box(void* shared, const TensorMap& map, int row, int column,
                                        Barrier* barrier) {
  constexpr int kColumns = kLineBytes / sizeof(u16);
  const auto& boxed = reinterpret_cast<const BoxedMatrix&>(map);
  require_aligned(shared, 8 * kLineBytes);
  __builtin_memset(shared, kPoison, boxed.box_rows * kLineBytes);
  initialised(barrier);
  defer(Queue::kBackground, [=, matrix = boxed.matrix, lines = boxed.box_rows] {
    for (int i = 0; i < lines * kColumns; ++i) {
      const i64 at_row = i64{row} + i / kColumns;
      const i64 at_column = i64{column} + i % kColumns;
      const bool inside = at_row < matrix.rows && at_column < matrix.columns;
      *swizzled(static_cast<u16*>(shared) + i) =
          inside ? static_cast<const u16*>(matrix.data)[at_row * matrix.stride + at_column] : 0;
    }
    count_at(barrier, 0, lines * kLineBytes);
  });
}

KILN_DEVICE void require_room_for_box(const void* shared, const TensorMap& map) {
  require_shared(shared, reinterpret_cast<const BoxedMatrix&>(map).box_rows * kLineBytes);
}

}  // namespace host

KILN_DEVICE void copy_box(void* shared, const TensorMap& map, int row, int column,
                          Barrier* barrier) {
  host::require_room_for_box(shared, map);
  host::start_box(shared, map, row, column, barrier);
}

KILN_DEVICE void copy_box_to_cluster(void* shared, const TensorMap& map, int row, int column,
                                     Barrier* barrier, int blocks) {
  host::require_room_for_box(shared, map);
  for (int rank = 0; rank < blocks; ++rank) {
    host::start_box(in_block(static_cast<char*>(shared), rank), map, row, column,
                    in_block(barrier, rank));
  }
}

KILN_DEVICE void prefetch_box(const TensorMap& /*map*/, int /*row*/, int /*column*/) {}

}  // namespace kiln::device
