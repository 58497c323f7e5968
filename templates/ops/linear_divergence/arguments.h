// Arguments of the row kernel of the linear divergence. Shared by host and device code.
#pragma once

#include "templates/ops/linear_cross_entropy/arguments.h"

namespace kiln::device {

// The two sides describe the same block of rows. The student's has the loss and the gradients.
struct DivergenceArguments {
  LinearArguments student;
  LinearArguments teacher;
  float beta;
};

}  // namespace kiln::device
