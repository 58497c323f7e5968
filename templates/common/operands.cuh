// Device-side access to the row views and scalars of operands.h, and fault reporting.
#pragma once

#include "templates/common/operands.h"
#include "templates/primitives.cuh"

namespace kiln::device {

KILN_RARE i64 offset_of_row(const RowShape& shape, const RowView& view, u32 row) {
  i64 offset = 0;
#pragma unroll 1
  for (int dim = 0;; ++dim) {
    if (dim + 1 == kMaxRowDims || row < shape.extents[dim]) return offset + row * view.strides[dim];
    offset += row % shape.extents[dim] * view.strides[dim];
    row /= shape.extents[dim];
  }
}

KILN_DEVICE bool is_flat(const RowShape& shape) { return shape.extents[0] == shape.rows; }

// Whether one view's rows are evenly spaced, even if those of the shape's other views are not.
KILN_DEVICE bool is_flat(const RowShape& shape, const RowView& view) {
  i64 stride = view.strides[0];
#pragma unroll
  for (int dim = 1; dim < kMaxRowDims; ++dim) {
    stride *= shape.extents[dim - 1];
    if (shape.extents[dim] > 1 && view.strides[dim] != stride) return false;
  }
  return true;
}

// One of the rows of a shape. The shape and the views must be among the kernel's arguments.
class RowIndex {
 public:
  KILN_DEVICE RowIndex(const RowShape& shape, u32 row) : RowIndex(shape, row, is_flat(shape)) {}

  // A loop can hoist is_flat() and pass the answer, so that no branch separates its loads.
  KILN_DEVICE RowIndex(const RowShape& shape, u32 row, bool flat)
      : shape_(shape), row_(row), flat_(flat) {}

  // 64 bits wide, because callers multiply it by a row's length.
  KILN_DEVICE i64 number() const { return row_; }

  template <class T>
  KILN_DEVICE T* in(const RowView& view) const {
    return static_cast<T*>(view.data) +
           (flat_ ? row_ * view.strides[0] : offset_of_row(shape_, view, row_));
  }

  KILN_DEVICE float read(const RowScalar& scalar) const {
    return scalar.view.data != nullptr ? *in<const float>(scalar.view) : scalar.value;
  }

 private:
  const RowShape& shape_;
  u32 row_;
  bool flat_;
};

KILN_DEVICE float read(const Scalar& scalar) {
  return scalar.data != nullptr ? *scalar.data : scalar.value;
}

// Bad data must not trap, which would take the caller's context down. The first report wins.
//
// The word may be in host memory, where atomics are slow and the host reads it at any time. So a
// thread looks before it claims the word, and writes the kind last.
KILN_DEVICE void report_fault(Fault* fault, FaultKind kind, i64 row, i64 value) {
  auto* word = reinterpret_cast<u64*>(&fault->kind);
  if (load_from_system(word) != 0) return;
  if (atomic_compare_and_swap(word, 0, static_cast<u64>(FaultKind::kPending)) != 0) return;
  fault->row = row;
  fault->value = value;
  release_to_system(word, static_cast<u64>(kind));
}

KILN_DEVICE void report_fault(Fault* fault, FaultKind kind, const RowIndex& row, i64 value) {
  report_fault(fault, kind, row.number(), value);
}

}  // namespace kiln::device
