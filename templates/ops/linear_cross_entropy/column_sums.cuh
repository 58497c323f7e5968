// Deterministic column sums of a matrix, with a factor for each row.
//
// A block takes one 128-byte line of columns. Groups of eight lanes stride over the rows, and their
// sums meet in shared memory. The ColumnSums kernel splits the rows into parts as well, and a
// second launch then sums those.
#pragma once

#include "templates/ops/linear_cross_entropy/slot.cuh"

namespace kiln::device {

template <class T, int kThreads>
struct LineOfColumns {
  static constexpr int kLine = kLineBytes / sizeof(T);
  static constexpr int kVector = kWidestAccess / sizeof(T);
  static constexpr int kLanes = kLine / kVector;
  static constexpr int kGroups = kThreads / kLanes;

  // Where this thread's vector starts in the line.
  KILN_DEVICE static int own_column() { return thread_index() % kLanes * kVector; }

  // add(row, sums) returns the sums with that row's vector added. Thread i < kLine gets column i's.
  template <class Add>
  KILN_DEVICE static float sum(int first_row, int end_row, Add add) {
    Floats<kVector> sums{};
#pragma unroll 8
    for (int row = first_row + thread_index() / kLanes; row < end_row; row += kGroups)
      sums = add(row, sums);
    float* parts = static_shared<float, kThreads * kVector>();
#pragma unroll
    for (int i = 0; i < kVector; ++i) parts[thread_index() * kVector + i] = sums[i];
    sync_block();  // Every group of lanes has written its line.
    float total = 0;
    for (int group = 0; group < kGroups && thread_index() < kLine; ++group)
      total += parts[group * kLine + thread_index()];
    return total;
  }

  // A plain load, which the compiler is free to move up among the others.
  KILN_DEVICE static Floats<kVector> load(const Matrix& matrix, int row, int column) {
    const T* address = static_cast<const T*>(matrix.data) + row * matrix.stride + column;
    const Pack<T, kVector> vector = *reinterpret_cast<const Pack<T, kVector>*>(address);
    return vector.unpack();
  }
};

template <class Spec>
struct ColumnSums {
  using Arguments = ColumnSumArguments;
  using Line = LineOfColumns<typename Spec::Element, Spec::kThreads>;

  KILN_DEVICE static void run(const Arguments& arguments) {
    pdl_prologue();
    const Matrix& from = arguments.from;
    const u32 lines = ceil_div(from.columns, Line::kLine);
    const int part = static_cast<int>(block_index() / lines);
    const int first = static_cast<int>(block_index() % lines) * Line::kLine;
    const int rows = size_of(arguments.rows);
    const int share = ceil_div(rows, arguments.sums.rows);
    // Lanes past the last column read its vector again.
    const int column = min(first + Line::own_column(), from.columns - Line::kVector);
    const float total =
        Line::sum(part * share, min(rows, (part + 1) * share), [&](int row, const auto& sums) {
          const auto values = Line::load(from, row, column);
          const float factor = arguments.factors != nullptr
                                   ? arguments.factors[i64{row} * arguments.factor_stride]
                                   : 1;
          return sums.generate([&](int i) { return multiply_add(factor, values[i], sums[i]); });
        });
    if (thread_index() >= Line::kLine || first + thread_index() >= from.columns) return;
    static_cast<float*>(
        arguments.sums.data)[part * arguments.sums.stride + first + thread_index()] = total;
  }
};

}  // namespace kiln::device
