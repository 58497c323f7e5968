// Generated from codegen/ops/jagged_attention/declaration.py by `tools/dev generate`.
// The functions that this folder defines for the rest of the library.
#pragma once

#include <vector>

#include "kiln/attention.h"
#include "runtime/core/call.h"

namespace kiln::runtime {

void jagged_attention(Runtime& runtime, const kiln_jagged_attention_args& args,
                      const kiln_call& call, bool backward);
WorkspaceBytes jagged_attention_workspace_bytes(const Runtime* runtime,
                                                const kiln_jagged_attention_args& args,
                                                bool backward);

class Operator;

// What the command, the tuner and manifests know it as.
std::vector<const Operator*> jagged_attention_operators();

}  // namespace kiln::runtime
