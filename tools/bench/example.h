// An operator's example on a device, and the copy that it is measured against.
#pragma once

#include <cstddef>

#include "runtime/registry/operator.h"
#include "tools/bench/gpu.h"

namespace kiln::bench {

// Fills `tensors` with its inputs, running the earlier call if it has one, and adds its outputs.
runtime::BoundCall bind_example(runtime::Runtime& runtime, runtime::Executor& executor,
                                const runtime::Operator& op, const runtime::Example& example,
                                runtime::TensorSet& tensors);

std::size_t bytes_in(const runtime::TensorSet& tensors);

// Half the bytes are read and half written. The data is random, as zeros may move faster.
Work copy_of(runtime::Executor& executor, std::size_t bytes);

}  // namespace kiln::bench
