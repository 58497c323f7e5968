// Reading the operands of operands.h.
#pragma once

#include "templates/common/operands.h"
#include "templates/primitives.cuh"

namespace kiln::device {

// A row's number, and its position along each leading dimension.
class RowIndex {
 public:
  KILN_DEVICE RowIndex(const RowShape& shape, u32 row)
      : row_(row), flat_(shape.extents[0] == shape.rows), position_{row} {
    if (flat_) return;
#pragma unroll
    for (int dim = 0; dim + 1 < kMaxRowDims; ++dim) {
      position_[dim + 1] = position_[dim] / shape.extents[dim];
      position_[dim] -= position_[dim + 1] * shape.extents[dim];
    }
  }

  // 64 bits wide, because callers multiply it by a row's length.
  KILN_DEVICE i64 number() const { return row_; }

  template <class T>
  KILN_DEVICE T* in(const RowView& view) const {
    i64 offset = position_[0] * view.strides[0];
    if (!flat_) {
#pragma unroll
      for (int dim = 1; dim < kMaxRowDims; ++dim) offset += position_[dim] * view.strides[dim];
    }
    return static_cast<T*>(view.data) + offset;
  }

  KILN_DEVICE float read(const RowScalar& scalar) const {
    return scalar.view.data != nullptr ? *in<const float>(scalar.view) : scalar.value;
  }

 private:
  u32 row_;
  bool flat_;
  u32 position_[kMaxRowDims];
};

KILN_DEVICE float read(const Scalar& scalar) {
  return scalar.data != nullptr ? *scalar.data : scalar.value;
}

// Bad data must not trap, which would take the caller's context down. The first report wins.
KILN_DEVICE void report_fault(Fault* fault, FaultKind kind, const RowIndex& row, i64 value) {
  if (atomic_compare_and_swap(reinterpret_cast<u64*>(&fault->kind), 0, static_cast<u64>(kind)) ==
      0) {
    fault->row = row.number();
    fault->value = value;
  }
}

}  // namespace kiln::device
