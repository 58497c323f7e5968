// Enqueues the kernels of a LinearSchedule, pass by pass and block by block.
#pragma once

#include <cstdint>

#include "codegen/ops/linear_cross_entropy/schedule.h"
#include "runtime/gemm/launcher.h"
#include "runtime/ops/linear_cross_entropy/shapes.h"
#include "runtime/ops/linear_cross_entropy/workspace.h"
#include "templates/ops/linear_cross_entropy/arguments.h"

namespace kiln::runtime {

// A checked call. Its arguments lack what lies in the workspace, and what changes with the block.
struct LinearWork {
  const codegen::LinearCrossEntropyProblem& problem;
  const codegen::LinearSizes& sizes;
  device::LinearArguments arguments;
  std::int64_t all_classes;  // With those past the valid ones.
  ClassRows classifier;
  ClassRows bias;
  ClassRows class_weights;
  ClassRows grad_classifier;
  ClassRows grad_bias;
  bool accumulate;
  bool filters_classifier;
  float* accuracy;
};

void enqueue_passes(const LinearWork& work, const codegen::LinearSchedule& schedule,
                    LinearWorkspace workspace, GemmLauncher& launcher);

}  // namespace kiln::runtime
