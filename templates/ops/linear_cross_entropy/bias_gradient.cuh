// The bias's gradient, as a deterministic column sum of the entries [rows, classes]:
//
//   dbias[class] = the sum over rows of row_factor[row] * entries[row, class] - its floor
//
// A block takes one 128-byte line of columns. The result is stored or accumulated as StoreArguments
// describes.
#pragma once

#include "templates/gemm/block_mask.cuh"
#include "templates/ops/linear_cross_entropy/column_sums.cuh"

namespace kiln::device {

template <class Spec>
class BiasGradient {
 public:
  using Arguments = LinearArguments;

  KILN_DEVICE static void run(const Arguments& arguments) {
    pdl_prologue();
    const int first = static_cast<int>(block_index()) * Line::kLine;
    const float total = sum_columns(arguments, first + Line::own_column());
    const int column = first + thread_index();
    if (thread_index() < Line::kLine && column < arguments.block_classes)
      store(arguments, column, total);
  }

 private:
  using Line = LineOfColumns<typename Spec::Element, Spec::kThreads>;
  using Vector = Floats<Line::kVector>;

  KILN_DEVICE static float sum_columns(const Arguments& arguments, int column) {
    const BlockMask& mask = arguments.filter.mask;
    const bool has_weights = Spec::kHasFloors && arguments.classifier_sum != nullptr &&
                             arguments.class_weights != nullptr;
    const Vector weights = Vector::generate(
        [&](int i) { return has_weights ? arguments.class_weights[column + i] : 1.0F; });
    return Line::sum(0, size_of(arguments.block_rows), [&](int row, const Vector& sums) {
      if (Spec::kFilters && mask.kept != nullptr && !mask_flag(mask, row, column)) return sums;
      const Vector values = Line::load(arguments.entries, row, column);
      const PackedRow& packed = arguments.packed_rows[row];
      return Vector::generate([&](int i) {
        const float sum = multiply_add(packed.row_factor, values[i], sums[i]);
        return Spec::kHasFloors ? multiply_add(-packed.floor, weights[i], sum) : sum;
      });
    });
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
