// Gathers a block of the classifier into the type, the alignment and the class order that the GEMMs
// take:
//
//   packed_classifier[i, :] = W[the class in column first_class + i, :]
//
// One warp takes each class. Classes that the mask drops for every row are skipped.
#pragma once

#include "templates/common/thread_group.cuh"
#include "templates/gemm/block_mask.cuh"
#include "templates/ops/linear_cross_entropy/slot.cuh"

namespace kiln::device {

template <class Spec>
class PackClasses {
 public:
  using Arguments = LinearArguments;

  KILN_DEVICE static void run(const Arguments& arguments) {
    pdl_prologue();
    const int index = static_cast<int>(ThreadGroup<Spec::kThreads, kWarpSize>::index());
    if (index >= arguments.block_classes || !is_needed(arguments, index)) return;
    const int source = class_in_column(arguments, arguments.first_class + index);
    Element* copy = static_cast<Element*>(arguments.packed_classifier.data) +
                    index * arguments.packed_classifier.stride;
    for_each_vector<kWidestAccess / sizeof(Element), kWarpSize>(
        lane_index(), arguments.features, [&]<int kCount>(int first, Count<kCount>) {
          Pack<Element, kCount>::round(load_weights<Spec, kCount>(arguments, source, first))
              .store(copy + first);
        });
  }

 private:
  using Element = typename Spec::Element;

  // The copy may serve every block of rows, so this mask starts at row 0 and covers them all.
  KILN_DEVICE static bool is_needed(const Arguments& arguments, int column) {
    const BlockMask& mask = arguments.filter.mask;
    if (mask.kept == nullptr) return true;
    bool needed = false;
    for (i64 row = lane_index() << mask.down.shift; row < arguments.state->active_rows;
         row += kWarpSize << mask.down.shift)
      needed |= mask_flag(mask, static_cast<int>(row), column);
    return ballot(needed) != 0;
  }
};

}  // namespace kiln::device
