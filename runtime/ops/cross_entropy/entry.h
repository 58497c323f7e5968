// Generated from codegen/ops/cross_entropy/declaration.py by `tools/dev generate`.
// The functions that this folder defines for the rest of the library.
#pragma once

#include <vector>

#include "kiln/losses.h"
#include "runtime/core/call.h"

namespace kiln::runtime {

void cross_entropy(Runtime& runtime, const kiln_cross_entropy_args& args, const kiln_call& call,
                   bool backward);

// `runtime` may be null.
WorkspaceBytes cross_entropy_workspace_bytes(const Runtime* runtime,
                                             const kiln_cross_entropy_args& args, bool backward);

class Operator;

// What the command, the tuner and manifests know it as.
std::vector<const Operator*> cross_entropy_operators();

}  // namespace kiln::runtime
