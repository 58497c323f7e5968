// Generated from codegen/ops/normalize/declaration.py by `tools/dev generate`.
// The functions that this folder defines for the rest of the library.
#pragma once

#include <vector>

#include "kiln/normalize.h"
#include "runtime/core/call.h"

namespace kiln::runtime {

void normalize(Runtime& runtime, const kiln_normalize_args& args, const kiln_call& call,
               bool backward);
WorkspaceBytes normalize_workspace_bytes(const Runtime* runtime, const kiln_normalize_args& args,
                                         bool backward);

class Operator;

// What the command, the tuner and manifests know it as.
std::vector<const Operator*> normalize_operators();

}  // namespace kiln::runtime
