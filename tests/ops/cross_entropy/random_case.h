#pragma once

#include "tests/ops/cross_entropy/loss_case.h"

namespace kiln::test {

// Reports what differs from the reference as failures of the running test.
void check_cross_entropy(const LossCase& test, Runtime& runtime);

}  // namespace kiln::test
