// Generated from codegen/ops/jagged_evaluate/declaration.py by `tools/dev generate`.
// The functions that this folder defines for the rest of the library.
#pragma once

#include <vector>

#include "kiln/jagged.h"
#include "runtime/core/call.h"

namespace kiln::runtime {

void jagged_validate(Runtime& runtime, const kiln_jagged_validate_args& args, const kiln_call& call,
                     bool backward);

void jagged_copy(Runtime& runtime, const kiln_jagged_copy_args& args, const kiln_call& call,
                 bool backward);

void jagged_evaluate(Runtime& runtime, const kiln_jagged_evaluate_args& args, const kiln_call& call,
                     bool backward);
WorkspaceBytes jagged_evaluate_workspace_bytes(const Runtime* runtime,
                                               const kiln_jagged_evaluate_args& args,
                                               bool backward);

void jagged_reduce(Runtime& runtime, const kiln_jagged_reduce_args& args, const kiln_call& call,
                   bool backward);
WorkspaceBytes jagged_reduce_workspace_bytes(const Runtime* runtime,
                                             const kiln_jagged_reduce_args& args, bool backward);

void jagged_normalize(Runtime& runtime, const kiln_jagged_normalize_args& args,
                      const kiln_call& call, bool backward);
WorkspaceBytes jagged_normalize_workspace_bytes(const Runtime* runtime,
                                                const kiln_jagged_normalize_args& args,
                                                bool backward);

class Operator;

// What the command, the tuner and manifests know it as.
std::vector<const Operator*> jagged_evaluate_operators();

}  // namespace kiln::runtime
