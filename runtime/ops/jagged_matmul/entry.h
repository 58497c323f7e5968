// Generated from codegen/ops/jagged_matmul/declaration.py by `tools/dev generate`.
// The functions that this folder defines for the rest of the library.
#pragma once

#include <vector>

#include "kiln/matmul.h"
#include "runtime/core/call.h"

namespace kiln::runtime {

void jagged_matmul(Runtime& runtime, const kiln_jagged_matmul_args& args, const kiln_call& call,
                   bool backward);
WorkspaceBytes jagged_matmul_workspace_bytes(const Runtime* runtime,
                                             const kiln_jagged_matmul_args& args, bool backward);

class Operator;

// What the command, the tuner and manifests know it as.
std::vector<const Operator*> jagged_matmul_operators();

}  // namespace kiln::runtime
