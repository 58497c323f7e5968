// The split-K reduction of dX = G * W, which also scatters the packed rows back:
//
//   grad_input[order[first + i], :] = row_factor[i] * the sum over splits of input_sums[split, i,
//   :]
//
// One warp takes each row. Inactive rows get zeros, as do all rows in a shard with no classes.
#pragma once

#include "templates/common/thread_group.cuh"
#include "templates/ops/linear_cross_entropy/slot.cuh"
#include "templates/softmax/row_slice.cuh"

namespace kiln::device {

template <class Spec>
struct FinishInputGradient {
  using Arguments = LinearArguments;
  using Element = typename Spec::Element;
  using Out = typename Spec::Out;
  using Warp = ThreadGroup<Spec::kThreads, kWarpSize>;

  KILN_DEVICE static void run(const Arguments& arguments) {
    pdl_prologue();
    const int index = static_cast<int>(Warp::index());
    if (index >= arguments.block_rows.most) return;
    Out* gradient =
        RowIndex(arguments.rows, row_in_block(arguments, index)).in<Out>(arguments.grad_input);
    const int active = size_of(arguments.block_rows);
    if (index >= active || arguments.slots.valid_classes == 0)
      return fill_with_zeros<Warp>(gradient, arguments.features);

    // With several positions, row_factor is only the last one's, and the entries are already the
    // whole gradient.
    const PackedRow row = arguments.packed_rows[index];
    const float row_factor = arguments.positions == 1 ? row.row_factor : 1;
    const float factor =
        row_factor * (kSame<Element, Half> ? arguments.state->inverse_entry_scale : 1);
    const int splits = arguments.state->splits;
    const Matrix& sums = arguments.input_sums;
    for_each_vector<kWidestAccess / sizeof(Out), kWarpSize>(
        lane_index(), arguments.features, [&]<int kCount>(int first, Count<kCount>) {
          const float* part = static_cast<const float*>(sums.data) + index * sums.stride + first;
          auto total = load_floats<kCount>(part);
#pragma unroll 1
          for (int split = 1; split < splits; ++split) {
            const auto more = load_floats<kCount>(part += active * sums.stride);
            total = total.generate([&](int i) { return total[i] + more[i]; });
          }
          total = total.generate([&](int i) { return factor * total[i]; });
          if (arguments.streams) total = add_target(arguments, row, first, total);
          Pack<Out, kCount>::round(total).store_anywhere(gradient + first);
        });
  }

  // A streaming pass leaves sum(p * W[class]) over the classes other than the target. This applies
  // p_factor and adds the target's term.
  template <int kCount>
  KILN_DEVICE static Floats<kCount> add_target(const Arguments& arguments, const PackedRow& row,
                                               int first, const Floats<kCount>& others) {
    Floats<kCount> weights{};
    if (row.target >= 0)
      weights =
          load_weights<Spec, kCount>(arguments, class_in_column(arguments, row.target), first);
    return others.generate([&](int i) {
      return multiply_add(row.p_factor, others[i], row.target_entry * weights[i]);
    });
  }
};

}  // namespace kiln::device
