// The split-K reduction of dX = G * W, which also scatters the packed rows back. For packed row i:
//
//   grad_input[order[i], :] = row_factor * (the sum of its splits) + missing * W[target, :]
//                             - floor * (the sum of W's weighted rows)
//
// `missing` is what the GEMM lacked of the target's entry. The rows of a trained classifier share a
// large common part, which cancels in dX because a row of G sums to 0. The rounding error of its
// largest entry would not cancel, so it is added back here in fp32.
//
// A thread group takes each row. Inactive rows get zeros, as do all rows in a shard with no
// classes.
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
  using Group = ThreadGroup<Spec::kThreads, Spec::kThreadsPerRow>;

  KILN_DEVICE static void run(const Arguments& arguments) {
    pdl_prologue();
    const int index = static_cast<int>(Group::index());
    if (index >= arguments.block_rows.most) return;
    Out* gradient =
        RowIndex(arguments.rows, row_in_block(arguments, index)).in<Out>(arguments.grad_input);
    const int active = size_of(arguments.block_rows);
    if (index >= active || arguments.slots.valid_classes == 0)
      return fill_with_zeros<Group>(gradient, arguments.features);

    // With several positions, the packed row is only the last one's, and the entries are already
    // the whole gradient.
    const PackedRow row = arguments.packed_rows[index];
    const float unscale = kSame<Element, Half> ? arguments.state->inverse_entry_scale : 1;
    const float factor = unscale * (arguments.positions == 1 ? row.row_factor : 1);
    const float missing = unscale * missing_of_target(arguments, row);
    const int target = missing != 0 ? class_in_column(arguments, row.target) : -1;
    const int splits = arguments.state->splits;
    const Matrix& sums = arguments.input_sums;
    for_each_vector<kWidestAccess / sizeof(Out), Group::kSize>(
        Group::member(), arguments.features, [&]<int kCount>(int first, Count<kCount>) {
          const float* part = static_cast<const float*>(sums.data) + index * sums.stride + first;
          const auto weights =
              target >= 0 ? load_weights<Spec, kCount>(arguments, target, first) : Floats<kCount>{};
          auto total = load_sums<kCount>(part);
#pragma unroll 2
          for (int split = 1; split < splits; ++split) {
            const auto more = load_sums<kCount>(part += active * sums.stride);
            total = total.generate([&](int i) { return total[i] + more[i]; });
          }
          // A streaming pass leaves sum(p * W[class]), which still needs p_factor.
          const float rest = arguments.streams ? row.p_factor : 1;
          const auto all = row.floor != 0 ? load_sums<kCount>(arguments.classifier_sum + first)
                                          : Floats<kCount>{};
          Pack<Out, kCount>::round(total.generate([&](int i) {
            return multiply_add(rest, factor * total[i],
                                multiply_add(-row.floor, all[i], missing * weights[i]));
          })).store_anywhere(gradient + first);
        });
  }

  // They are aligned, so there is no branch to keep the splits' loads apart.
  template <int kCount>
  KILN_DEVICE static Floats<kCount> load_sums(const float* sums) {
    constexpr int kPart = min(kCount, 4);
    const auto* parts = reinterpret_cast<const Pack<float, kPart>*>(sums);
    return Floats<kCount>::generate([&](int i) { return parts[i / kPart].unpack()[i % kPart]; });
  }

  KILN_DEVICE static float missing_of_target(const Arguments& arguments, const PackedRow& row) {
    // The gradient of a given class may have changed the entry.
    if (row.target < 0 || Spec::kGivenGradient) return 0;
    if (arguments.streams) return row.target_entry;
    const float entry = row.target_entry / row.row_factor;
    const float error = entry - Pack<Element, 1>::round({entry}).unpack()[0];
    return error == error ? error * row.row_factor : 0;  // An infinite entry lacks nothing.
  }
};

}  // namespace kiln::device
