// The preprocessing kernel of FlashAttention's backward pass. For each query and head, it computes
// the term that the gradients of all the query's scores share:
//
//   delta = dot(out, dOut) - dLse    out, dOut: [rows, heads, kValueSize]; delta: [rows, heads]
//
// kLanesPerDelta adjacent lanes share each dot product. It reads no offsets: rows in holes get
// deltas too, which nothing reads. It also finds whether any query has a shift (row_stats.cuh).
#pragma once

#include "templates/ops/jagged_attention/arguments.h"
#include "templates/segments/tile_view.cuh"

namespace kiln::device {

template <class Spec>
class Deltas {
 public:
  using Arguments = DeltaArguments;

  KILN_DEVICE static void run(const Arguments& arguments) {
    const MatrixGrid& out = arguments.out;
    const i64 query = (i64{block_index()} * kDeltaThreads + thread_index()) / kLanesPerDelta;
    const int member = thread_index() % kLanesPerDelta;
    GridIndex at = {0, static_cast<int>(query / out.heads.extent), 0,
                    static_cast<int>(query % out.heads.extent)};
    const bool exists = at.row < out.rows.extent;
    const float shift = exists && member == 0 ? *address_in<float>(arguments.statistics, at) : 0;
    float sum = 0;
#pragma unroll
    for (int first = 0; first < Spec::kValueSize; first += kLanesPerDelta * kUnit) {
      at.column = first + member * kUnit;
      const int count = exists ? out.columns.extent - at.column : 0;
      const Floats<kUnit> values = load(out, at, count);
      const Floats<kUnit> gradients = load(arguments.grad_output, at, count);
#pragma unroll
      for (int i = 0; i < kUnit; ++i) sum = multiply_add(values[i], gradients[i], sum);
    }
    sum = sum_lanes<kLanesPerDelta>(sum);
    if (!exists || member != 0) return;
    if (arguments.grad_lse.data != nullptr)
      sum -= *address_in<float>(arguments.grad_lse, {0, at.row, 0, at.head});
    arguments.deltas[query] = sum;
    if (shift != 0 && load_relaxed(arguments.has_shifts) == 0) add_relaxed(arguments.has_shifts, 1);
  }

 private:
  using T = typename Spec::Element;
  static constexpr int kUnit = kWidestAccess / sizeof(T);

  KILN_DEVICE static Floats<kUnit> load(const MatrixGrid& grid, const GridIndex& at, int count) {
    const T* first = address_in<T>(grid, at);
    if constexpr (Spec::kAligned) {
      return (count > 0 ? Pack<T, kUnit>::load(first) : Pack<T, kUnit>{}).unpack();
    } else {
      return gather_unit(first, grid.columns.stride, count).unpack();
    }
  }
};

}  // namespace kiln::device
