// Generated from codegen/ops/jagged_loss/declaration.py by `tools/dev generate`.
// The functions that this folder defines for the rest of the library.
#pragma once

#include <vector>

#include "kiln/jagged.h"
#include "runtime/core/call.h"

namespace kiln::runtime {

void jagged_loss(Runtime& runtime, const kiln_jagged_loss_args& args, const kiln_call& call,
                 bool backward);
WorkspaceBytes jagged_loss_workspace_bytes(const Runtime* runtime,
                                           const kiln_jagged_loss_args& args, bool backward);

class Operator;

// What the command, the tuner and manifests know it as.
std::vector<const Operator*> jagged_loss_operators();

}  // namespace kiln::runtime
