// Adds up the splits of each row's gradient, a warp to each, and puts it back in the row's place.
// Rows that were left out get zeros.
#pragma once

#include "templates/common/team.cuh"
#include "templates/linear_cross_entropy/slot.cuh"
#include "templates/rowwise/row_slice.cuh"

namespace kiln::device {

template <class Spec>
struct FinishInputGradient {
  using Arguments = LinearArguments;
  using Element = typename Spec::Element;
  using Warp = Team<Spec::kThreads, kWarpSize>;

  KILN_DEVICE static void run(const Arguments& arguments) {
    follow_previous_kernel();
    const int index = static_cast<int>(Warp::index());
    if (index >= arguments.block_rows.most) return;
    Element* gradient =
        RowIndex(arguments.rows, row_in_block(arguments, index)).in<Element>(arguments.grad_input);
    const int active = size_of(arguments.block_rows);
    if (index >= active) return fill_with_zeros<Warp>(gradient, arguments.features);

    // With several positions, the factor is the last one's, and the entries hold all there is to
    // it.
    const float row_factor = arguments.positions == 1 ? arguments.packed_rows[index].row_factor : 1;
    const float factor =
        row_factor * (kSame<Element, Half> ? arguments.state->inverse_entry_scale : 1);
    const int splits = arguments.state->splits;
    const Matrix& sums = arguments.input_sums;
    for_each_vector<kWidestAccess / sizeof(Element), kWarpSize>(
        lane_index(), arguments.features, [&]<int kCount>(int first, Count<kCount>) {
          const float* part = static_cast<const float*>(sums.data) + index * sums.stride + first;
          auto total = load_floats<kCount>(part);
#pragma unroll 1
          for (int split = 1; split < splits; ++split) {
            const auto more = load_floats<kCount>(part += active * sums.stride);
            total = total.generate([&](int i) { return total[i] + more[i]; });
          }
          Pack<Element, kCount>::round(total.generate([&](int i) {
            return factor * total[i];
          })).store_anywhere(gradient + first);
        });
  }
};

}  // namespace kiln::device
