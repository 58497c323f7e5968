// A rough cost model of one pass on an H100. It only has to rank schedules, and other GPUs rank
// them much alike.
#pragma once

#include "codegen/ops/linear_cross_entropy/schedule.h"

namespace kiln::codegen {

// The M of a cluster's tiles together. A block of fewer rows costs as much.
inline constexpr std::int64_t kClusterRows = 256;

double estimate_seconds(const LinearCrossEntropyProblem& problem, const LinearSizes& sizes,
                        const LinearPass& pass);

}  // namespace kiln::codegen
