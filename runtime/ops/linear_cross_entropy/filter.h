// The launches of gradient filtering, and the masks that they leave for the products.
#pragma once

#include "runtime/gemm/launcher.h"
#include "runtime/ops/linear_cross_entropy/workspace.h"
#include "templates/ops/linear_cross_entropy/arguments.h"

namespace kiln::runtime {

// For a call that does not filter, it launches nothing and its masks keep everything.
class LinearFilter {
 public:
  LinearFilter(const codegen::LinearSchedule& schedule, LinearWorkspace workspace,
               Launcher& launcher);

  // It also adds to `arguments` where the order is.
  void order_classes(device::LinearArguments& arguments) const;

  // For the block in `arguments`, from the summaries of its tiles.
  void choose_blocks(device::LinearArguments arguments) const;

  // After the pass that chooses the patches, and before one that recomputes the logits.
  void gather_outliers(device::LinearArguments arguments) const;

  void report(device::LinearArguments arguments) const;

  // Of the logits from this row and column on. It keeps everything unless it `applies`.
  device::BlockMask mask(bool applies, int first_row, int first_class) const;

 private:
  const codegen::LinearSchedule& schedule_;
  LinearWorkspace workspace_;
  Launcher& launcher_;
  device::BlockMask whole_;
};

}  // namespace kiln::runtime
