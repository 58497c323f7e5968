// TMA (Tensor Memory Accelerator) loads, on sm_90 and later.
//
// A box is one 128-byte line from each of some consecutive rows of a matrix. It lands with the
// 128-byte swizzle: the 16-byte unit u of line l is at unit u ^ (l % 8). What lies outside the
// matrix lands as zeros. The destination must be aligned to eight lines, and the mbarrier counts
// all the box's bytes, zeros included.
#pragma once

#include "templates/common/matrix.h"
#include "templates/device/barrier.cuh"

namespace kiln::device {

// `map` must be among the kernel's arguments.
KILN_DEVICE void tma_load(void* shared, const TensorMap& map, int row, int column,
                          Barrier* barrier) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, "
      "%3}], [%4];" ::"r"(shared_address(shared)),
      "l"(&map), "r"(column), "r"(row), "r"(shared_address(barrier))
      : "memory");
}

// The same for a box that is read once.
KILN_DEVICE void tma_load_streaming(void* shared, const TensorMap& map, int row, int column,
                                    Barrier* barrier) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint "
      "[%0], [%1, {%2, %3}], [%4], %5;" ::"r"(shared_address(shared)),
      "l"(&map), "r"(column), "r"(row), "r"(shared_address(barrier)), "l"(evict_first())
      : "memory");
}

// The same for a tensor map of kMaxMapAxes dimensions.
KILN_DEVICE void tma_load(void* shared, const TensorMap& map, const int (&corner)[kMaxMapAxes],
                          Barrier* barrier) {
  asm volatile(
      "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, "
      "%3, %4, %5, %6}], [%7];" ::"r"(shared_address(shared)),
      "l"(&map), "r"(corner[0]), "r"(corner[1]), "r"(corner[2]), "r"(corner[3]), "r"(corner[4]),
      "r"(shared_address(barrier))
      : "memory");
}

// Reads the box once, and delivers it to the same address and mbarrier in each of the cluster's
// `blocks`.
KILN_DEVICE void tma_load_multicast(void* shared, const TensorMap& map, int row, int column,
                                    Barrier* barrier, int blocks) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::"
      "cluster [%0], [%1, {%2, %3}], [%4], %5;" ::"r"(shared_address(shared)),
      "l"(&map), "r"(column), "r"(row), "r"(shared_address(barrier)),
      "h"(static_cast<u16>((1 << blocks) - 1))
      : "memory");
}

// Prefetches the box into L2.
KILN_DEVICE void tma_prefetch(const TensorMap& map, int row, int column) {
  asm volatile("cp.async.bulk.prefetch.tensor.2d.L2.global [%0, {%1, %2}];" ::"l"(&map),
               "r"(column), "r"(row));
}

}  // namespace kiln::device
