// A rough model of an H100. It has only to rank schedules, which other GPUs do much alike.
#pragma once

#include "codegen/ops/linear_cross_entropy/schedule.h"

namespace kiln::codegen {

// The rows of a cluster's tiles. A block of fewer costs as much.
inline constexpr std::int64_t kClusterRows = 256;

double estimate_seconds(const LinearCrossEntropyProblem& problem, const LinearSizes& sizes,
                        const LinearPass& pass);

}  // namespace kiln::codegen
