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

template <class Visit>
void visit_fields(kiln_jagged_matmul_args& args, bool /*backward*/, Visit&& visit) {
  visit("input", args.input, /*is_written=*/false);
  visit("other", args.other, /*is_written=*/false);
  visit("transpose_input", args.transpose_input, /*is_written=*/false);
  visit("transpose_other", args.transpose_other, /*is_written=*/false);
  visit("bias", args.bias, /*is_written=*/false);
  visit("grad_output", args.grad_output, /*is_written=*/false);
  visit("out", args.out, /*is_written=*/true);
  visit("grad_input", args.grad_input, /*is_written=*/true);
  visit("grad_other", args.grad_other, /*is_written=*/true);
  visit("grad_bias", args.grad_bias, /*is_written=*/true);
  visit("allow_tf32", args.allow_tf32, /*is_written=*/false);
}

class Operator;

// What the command, the tuner and manifests know it as.
std::vector<const Operator*> jagged_matmul_operators();

}  // namespace kiln::runtime
