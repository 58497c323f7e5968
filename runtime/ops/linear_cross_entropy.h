// Linear cross entropy. kiln/losses.h describes the arguments.
#pragma once

#include "codegen/linear_schedule.h"
#include "kiln/losses.h"
#include "runtime/runtime.h"

namespace kiln::runtime {

void linear_cross_entropy(Runtime& runtime, const kiln_linear_cross_entropy_args& args,
                          const kiln_call& call);
void linear_cross_entropy_backward(Runtime& runtime, const kiln_linear_cross_entropy_args& args,
                                   const kiln_call& call);
codegen::WorkspaceBytes linear_cross_entropy_workspace_bytes(
    const kiln_linear_cross_entropy_args& args, bool backward);

}  // namespace kiln::runtime
