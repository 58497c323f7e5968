// Launches the kernels of gradient filtering, and gives the block masks that they leave for the
// GEMMs.
#pragma once

#include "runtime/gemm/launcher.h"
#include "runtime/ops/linear_cross_entropy/workspace.h"
#include "templates/ops/linear_cross_entropy/arguments.h"

namespace kiln::runtime {

// For a call that does not filter, it launches nothing and its masks keep everything.
class LinearFilter {
 public:
  LinearFilter(const codegen::LinearSchedule& schedule, LinearWorkspace workspace,
               GemmLauncher& launcher);

  // Sorts the classes by mean logit, and points `arguments` at the permutation.
  void order_classes(device::LinearArguments& arguments) const;

  // Builds the mask for the block of logits in `arguments`, from the summaries of its tiles.
  void choose_blocks(device::LinearArguments arguments) const;

  // Call it after the pass that builds the mask, and before one that recomputes the logits.
  void gather_outliers(device::LinearArguments arguments) const;

  void report(device::LinearArguments arguments) const;

  // The mask of the logits from this row and column on. It keeps everything unless it `applies`.
  device::BlockMask mask(bool applies, int first_row, int first_class) const;

 private:
  const codegen::LinearSchedule& schedule_;
  LinearWorkspace workspace_;
  GemmLauncher& launcher_;
  device::BlockMask whole_;
};

}  // namespace kiln::runtime
