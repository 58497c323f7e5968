// The copy engine (TMA), on sm_90 and later.
//
// A box is consecutive rows of a matrix, one line of each. It lands swizzled: the 16-byte unit u of
// line l is at unit u ^ (l % 8). What lies outside the matrix lands as zeros. The destination must
// be aligned to eight lines, and all the box's bytes are counted at the barrier.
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

// The same for a map with all its axes.
KILN_DEVICE void tma_load(void* shared, const TensorMap& map, const int (&corner)[kMaxMapAxes],
                          Barrier* barrier) {
  asm volatile(
      "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, "
      "%3, %4, %5, %6}], [%7];" ::"r"(shared_address(shared)),
      "l"(&map), "r"(corner[0]), "r"(corner[1]), "r"(corner[2]), "r"(corner[3]), "r"(corner[4]),
      "r"(shared_address(barrier))
      : "memory");
}

// Reads the box once, for the same place and barrier in each of the cluster's `blocks`.
KILN_DEVICE void tma_load_multicast(void* shared, const TensorMap& map, int row, int column,
                                    Barrier* barrier, int blocks) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::"
      "cluster [%0], [%1, {%2, %3}], [%4], %5;" ::"r"(shared_address(shared)),
      "l"(&map), "r"(column), "r"(row), "r"(shared_address(barrier)),
      "h"(static_cast<u16>((1 << blocks) - 1))
      : "memory");
}

// Brings the box no further than the L2 cache.
KILN_DEVICE void tma_prefetch(const TensorMap& map, int row, int column) {
  asm volatile("cp.async.bulk.prefetch.tensor.2d.L2.global [%0, {%1, %2}];" ::"l"(&map),
               "r"(column), "r"(row));
}

}  // namespace kiln::device
