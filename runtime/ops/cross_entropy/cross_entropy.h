// Cross entropy. kiln/losses.h describes the arguments.
#pragma once

#include <cstddef>

#include "kiln/losses.h"
#include "runtime/core/runtime.h"

namespace kiln::runtime {

void cross_entropy(Runtime& runtime, const kiln_cross_entropy_args& args, const kiln_call& call);
void cross_entropy_backward(Runtime& runtime, const kiln_cross_entropy_args& args,
                            const kiln_call& call);
std::size_t cross_entropy_workspace_bytes(const kiln_cross_entropy_args& args);

}  // namespace kiln::runtime
