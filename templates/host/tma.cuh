// Emulates TMA loads.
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
[[gnu::noinline]] inline void start_box(void* shared, const TensorMap& map,
                                        const int (&corner)[kMaxMapAxes], Barrier* barrier) {
  constexpr int kColumns = kLineBytes / sizeof(u16);
  const auto& boxed = reinterpret_cast<const BoxedTensor&>(map);
  require_aligned(shared, 8 * kLineBytes);
  __builtin_memset(shared, kPoison, boxed.box_rows * kLineBytes);
  initialised(barrier);
  const auto has = [](MatrixGrid::Axis axis, i64 at) { return at >= 0 && at < axis.extent; };
  const auto bytes_to = [](MatrixGrid::Axis axis, u64 at) {
    return at * axis.stride * sizeof(u16);
  };
  bool has_matrix = true;
  u64 matrix = reinterpret_cast<u64>(boxed.data);
  for (int i = 2; i < kMaxMapAxes; ++i) {
    has_matrix &= has(boxed.axes[i], corner[i]);
    matrix += bytes_to(boxed.axes[i], corner[i]);
  }
  defer(Queue::kBackground, [=, columns = boxed.axes[0], rows = boxed.axes[1],
                             left = i64{corner[0]}, top = i64{corner[1]}, lines = boxed.box_rows] {
    for (int i = 0; i < lines * kColumns; ++i) {
      const i64 row = top + i / kColumns;
      const i64 column = left + i % kColumns;
      const bool inside = has_matrix && has(rows, row) && has(columns, column);
      *swizzled(static_cast<u16*>(shared) + i) =
          inside ? reinterpret_cast<const u16*>(matrix + bytes_to(rows, row))[column] : 0;
    }
    count_at(barrier, 0, lines * kLineBytes);
  });
}

KILN_DEVICE void require_room_for_box(const void* shared, const TensorMap& map) {
  require_shared(shared, reinterpret_cast<const BoxedTensor&>(map).box_rows * kLineBytes);
}

}  // namespace host

KILN_DEVICE void tma_load(void* shared, const TensorMap& map, const int (&corner)[kMaxMapAxes],
                          Barrier* barrier) {
  host::require_room_for_box(shared, map);
  host::start_box(shared, map, corner, barrier);
}

KILN_DEVICE void tma_load(void* shared, const TensorMap& map, int row, int column,
                          Barrier* barrier) {
  tma_load(shared, map, {column, row}, barrier);
}

KILN_DEVICE void tma_load_streaming(void* shared, const TensorMap& map, int row, int column,
                                    Barrier* barrier) {
  tma_load(shared, map, row, column, barrier);
}

KILN_DEVICE void tma_load_multicast(void* shared, const TensorMap& map, int row, int column,
                                    Barrier* barrier, int blocks) {
  host::require_room_for_box(shared, map);
  for (int rank = 0; rank < blocks; ++rank) {
    host::start_box(in_block(static_cast<char*>(shared), rank), map, {column, row},
                    in_block(barrier, rank));
  }
}

KILN_DEVICE void tma_prefetch(const TensorMap& /*map*/, int /*row*/, int /*column*/) {}

}  // namespace kiln::device
