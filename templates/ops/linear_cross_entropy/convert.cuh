// Casts a strided matrix into an aligned, row-major one of another type, such as the bias into
// fp32. Each thread writes one 16-byte vector, with zeros past the last column.
#pragma once

#include "templates/ops/linear_cross_entropy/slot.cuh"

namespace kiln::device {

template <class Spec>
struct Convert {
  using Arguments = ConvertArguments;
  using To = typename Spec::To;
  static constexpr int kVector = kWidestAccess / sizeof(To);

  KILN_DEVICE static void run(const Arguments& arguments) {
    pdl_prologue();
    const Matrix& from = arguments.from;
    const u64 vectors = ceil_div(from.columns, kVector);
    const u64 index = u64{block_index()} * Spec::kThreads + thread_index();
    const i64 row = index / vectors;
    if (row >= from.rows) return;
    const int column = static_cast<int>(index - row * vectors) * kVector;
    const auto* source = static_cast<const typename Spec::From*>(from.data) + row * from.stride +
                         column * arguments.from_column_stride;
    const auto values = arguments.from_column_stride == 1 && column + kVector <= from.columns
                            ? load_floats<kVector>(source)
                            : Floats<kVector>::generate([&](int i) {
                                return column + i < from.columns
                                           ? to_float(source[i * arguments.from_column_stride])
                                           : 0;
                              });
    Pack<To, kVector>::round(values).store(static_cast<To*>(arguments.to.data) +
                                           row * arguments.to.stride + column);
  }
};

}  // namespace kiln::device
