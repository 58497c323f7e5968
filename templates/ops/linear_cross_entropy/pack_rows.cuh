// Gathers a block's active rows into a dense GEMM operand, one warp to a row:
//
//   packed_input[i, :] = X[order[first + i], :], and zeros in the rows that pad them
//
// The warp also fills in the row's PackedRow for the epilogues: the target's logit, as a dot
// product, and with kFromStatistics the gradient factors. With no `order`, that is all it does for
// a row, and it stands in for select_rows.cuh.
#pragma once

#include "templates/common/thread_group.cuh"
#include "templates/ops/linear_cross_entropy/slot.cuh"
#include "templates/softmax/row_slice.cuh"

namespace kiln::device {

template <class Spec>
class PackRows {
 public:
  using Arguments = LinearArguments;

  KILN_DEVICE static void run(const Arguments& arguments) {
    pdl_prologue();
    const int index = static_cast<int>(Warp::index());
    const int active = size_of(arguments.block_rows);
    if (!is_multiplied(arguments, index)) return;
    Element* copy =
        static_cast<Element*>(arguments.packed_input.data) + index * arguments.packed_input.stride;

    // For padding and ignored rows: whatever the logits, the entries are finite and row_factor is
    // 0.
    PackedRow packed{
        .target = -1, .target_logit = -infinity(), .scale = 1, .reference = kLargestFloat};
    const bool packs = arguments.order != nullptr;
    if (!packs && index == 0 && lane_index() == 0) arguments.state->gemms = {};
    if (index < active) {
      const u32 row = row_in_block(arguments, index);
      const Element* input = RowIndex(arguments.rows, row).in<const Element>(arguments.input);
      for_each_vector<kVector, kWarpSize>(
          lane_index(), packs ? arguments.features : 0, [&]<int kCount>(int first, Count<kCount>) {
            Pack<Element, kCount>::load_anywhere(input + first).store(copy + first);
          });
      const Slot<Spec> slot(arguments, slot_of(arguments, row, arguments.position));
      if (!slot.index.ignored()) describe(slot, input, packed);
    } else if (packs) {
      fill_with_zeros<Warp>(copy, arguments.features);
    }
    if (lane_index() == 0) arguments.packed_rows[index] = packed;
  }

 private:
  using Element = typename Spec::Element;
  using Warp = ThreadGroup<Spec::kThreads, kWarpSize>;
  static constexpr int kVector = kWidestAccess / sizeof(Element);

  KILN_DEVICE static void describe(const Slot<Spec>& slot, const Element* input,
                                   PackedRow& packed) {
    const Arguments& arguments = slot.arguments;
    const CrossEntropyArguments& slots = arguments.slots;
    packed.row_factor = 1;
    packed.scale = inverse_temperature<Spec>(slots, slot.row, lane_index() == 0);
    if constexpr (RowTarget<Spec>::kHasProbabilities)
      packed.probabilities = slot.row.template in<const typename Spec::Target>(slots.target);
    if (slot.index.bad()) {
      if (lane_index() == 0)
        report_fault(slots.fault, FaultKind::kTarget, slot.row, slot.index.value);
      packed.p_factor = not_a_number();
    }
    packed.target = slot.index.column();
    if (packed.target >= 0) {
      packed.target_logit = Softcap<Spec::kSoftcap>(slots.softcap)(
          single_logit<Spec>(arguments, input, packed.target));
      if constexpr (Spec::kFilters) packed.target = arguments.filter.columns[packed.target];
    }
    if constexpr (Spec::kFromStatistics) slot.set_factors_from_saved(packed);
  }
};

}  // namespace kiln::device
