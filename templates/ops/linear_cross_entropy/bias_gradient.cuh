// The bias's gradient, as a deterministic column sum of the entries [rows, classes]:
//
//   dbias[class] = the sum over rows of row_factor[row] * entries[row, class]
//
// A block takes one 128-byte line of columns. Groups of eight lanes stride over the rows, and their
// sums meet in shared memory. The result is stored or accumulated as StoreArguments describes.
#pragma once

#include "templates/gemm/block_mask.cuh"
#include "templates/ops/linear_cross_entropy/slot.cuh"

namespace kiln::device {

template <class Spec>
class BiasGradient {
 public:
  using Arguments = LinearArguments;

  KILN_DEVICE static void run(const Arguments& arguments) {
    pdl_prologue();
    const int first = static_cast<int>(block_index()) * kLine;
    float* parts = static_shared<float, Spec::kThreads * kVector>();
    const Floats<kVector> sums = sum_own_rows(arguments, first + thread_index() % kLanes * kVector);
#pragma unroll
    for (int i = 0; i < kVector; ++i) parts[thread_index() * kVector + i] = sums[i];
    sync_block();  // Every group of lanes has written its line.
    const int column = first + thread_index();
    if (thread_index() >= kLine || column >= arguments.block_classes) return;
    float total = 0;
    for (int group = 0; group < kGroups; ++group) total += parts[group * kLine + thread_index()];
    store(arguments, column, total);
  }

 private:
  using Element = typename Spec::Element;
  static constexpr int kLine = kLineBytes / sizeof(Element);
  static constexpr int kVector = kWidestAccess / sizeof(Element);
  static constexpr int kLanes = kLine / kVector;
  static constexpr int kGroups = Spec::kThreads / kLanes;

  KILN_DEVICE static Floats<kVector> sum_own_rows(const Arguments& arguments, int column) {
    const Element* entries = static_cast<const Element*>(arguments.entries.data) + column;
    const int rows = size_of(arguments.block_rows);
    const BlockMask& mask = arguments.filter.mask;
    Floats<kVector> sums{};
#pragma unroll 4
    for (int row = thread_index() / kLanes; row < rows; row += kGroups) {
      if (Spec::kFilters && mask.kept != nullptr && !mask_flag(mask, row, column)) continue;
      const auto values =
          Pack<Element, kVector>::load(entries + row * arguments.entries.stride).unpack();
      const float factor = arguments.packed_rows[row].row_factor;
      sums = sums.generate([&](int i) { return multiply_add(factor, values[i], sums[i]); });
    }
    return sums;
  }

  // Each class is a row of `out`. Blocks of rows past the active count add 0, so the host can pick
  // the last launch without knowing that count: it is the one that has `out`.
  KILN_DEVICE static void store(const Arguments& arguments, int column, float total) {
    const StoreArguments& store = arguments.grad_bias;
    float* sums = static_cast<float*>(store.sums.data);
    if (store.resumes) total += sums[column];
    if (store.out.data == nullptr) {
      sums[column] = total;
      return;
    }
    const i64 row = store.out_rows != nullptr ? store.out_rows[column] : column;
    auto* out = static_cast<typename Spec::Out*>(store.out.data) + row * store.out.stride;
    const float scale = store.scale != nullptr ? *store.scale : 1;
    Pack<typename Spec::Out, 1>::round(
        {multiply_add(total, scale, store.adds_to_out ? to_float(*out) : 0)})
        .store(out);
  }
};

}  // namespace kiln::device
