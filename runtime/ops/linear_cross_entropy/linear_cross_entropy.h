// Linear cross entropy. kiln/losses.h describes the arguments.
#pragma once

#include <cstddef>

#include "kiln/losses.h"
#include "runtime/core/runtime.h"

namespace kiln::runtime {

struct WorkspaceBytes {
  std::size_t minimum;
  std::size_t preferred;
};

void linear_cross_entropy(Runtime& runtime, const kiln_linear_cross_entropy_args& args,
                          const kiln_call& call);
void linear_cross_entropy_backward(Runtime& runtime, const kiln_linear_cross_entropy_args& args,
                                   const kiln_call& call);
WorkspaceBytes linear_cross_entropy_workspace_bytes(const kiln_linear_cross_entropy_args& args,
                                                    bool backward);

}  // namespace kiln::runtime
