#pragma once

#include <vector>

#include "codegen/any_problem.h"
#include "kiln/jagged.h"

namespace kiln::runtime {

// kiln.torch sums the gradient of a dense operand along the batch or the ragged axis wherever its
// extent there is 1, so a single segment or a padded length of 1 takes another route. These are
// the problems of every route, if `args` are those of such a gradient and have passed their checks.
std::vector<codegen::AnyProblem> gradient_routes(const kiln_jagged_evaluate_args& args);

}  // namespace kiln::runtime
