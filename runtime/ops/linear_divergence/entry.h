// Generated from codegen/ops/linear_divergence/declaration.py by `tools/dev generate`.
// The functions that this folder defines for the rest of the library.
#pragma once

#include <vector>

#include "kiln/losses.h"
#include "runtime/core/call.h"

namespace kiln::runtime {

void linear_divergence(Runtime& runtime, const kiln_linear_divergence_args& args,
                       const kiln_call& call, bool backward);

// `runtime` may be null.
WorkspaceBytes linear_divergence_workspace_bytes(const Runtime* runtime,
                                                 const kiln_linear_divergence_args& args,
                                                 bool backward);

class Operator;

// What the command, the tuner and manifests know it as.
std::vector<const Operator*> linear_divergence_operators();

}  // namespace kiln::runtime
