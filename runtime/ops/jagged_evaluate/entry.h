// Generated from codegen/ops/jagged_evaluate/declaration.py by `tools/dev generate`.
// The functions that this folder defines for the rest of the library.
#pragma once

#include <vector>

#include "kiln/jagged.h"
#include "runtime/core/call.h"

namespace kiln::runtime {

void jagged_validate(Runtime& runtime, const kiln_jagged_validate_args& args, const kiln_call& call,
                     bool backward);

template <class Visit>
void visit_fields(kiln_jagged_validate_args& args, bool /*backward*/, Visit&& visit) {
  visit("input", args.input, /*is_written=*/false);
}

void jagged_copy(Runtime& runtime, const kiln_jagged_copy_args& args, const kiln_call& call,
                 bool backward);

template <class Visit>
void visit_fields(kiln_jagged_copy_args& args, bool /*backward*/, Visit&& visit) {
  visit("input", args.input, /*is_written=*/false);
  visit("padding", args.padding, /*is_written=*/false);
  visit("keep_holes", args.keep_holes, /*is_written=*/false);
  visit("out", args.out, /*is_written=*/true);
}

void jagged_evaluate(Runtime& runtime, const kiln_jagged_evaluate_args& args, const kiln_call& call,
                     bool backward);
WorkspaceBytes jagged_evaluate_workspace_bytes(const Runtime* runtime,
                                               const kiln_jagged_evaluate_args& args,
                                               bool backward);

template <class Visit>
void visit_fields(kiln_jagged_evaluate_args& args, bool /*backward*/, Visit&& visit) {
  visit("expression", args.expression, /*is_written=*/false);
  visit("inputs", args.inputs, /*is_written=*/false);
  visit("dims", args.dims, /*is_written=*/false);
  visit("keep_holes", args.keep_holes, /*is_written=*/false);
  visit("outputs", args.outputs, /*is_written=*/true);
  visit("strict_subscripts", args.strict_subscripts, /*is_written=*/false);
}

void jagged_reduce(Runtime& runtime, const kiln_jagged_reduce_args& args, const kiln_call& call,
                   bool backward);
WorkspaceBytes jagged_reduce_workspace_bytes(const Runtime* runtime,
                                             const kiln_jagged_reduce_args& args, bool backward);

template <class Visit>
void visit_fields(kiln_jagged_reduce_args& args, bool backward, Visit&& visit) {
  visit("input", args.input, /*is_written=*/false);
  visit("dims", args.dims, /*is_written=*/false);
  visit("correction", args.correction, /*is_written=*/false);
  visit("grad_output", args.grad_output, /*is_written=*/false);
  visit("out", args.out, /*is_written=*/!backward);
  visit("indices", args.indices, /*is_written=*/!backward);
  visit("grad_input", args.grad_input, /*is_written=*/true);
}

void jagged_normalize(Runtime& runtime, const kiln_jagged_normalize_args& args,
                      const kiln_call& call, bool backward);
WorkspaceBytes jagged_normalize_workspace_bytes(const Runtime* runtime,
                                                const kiln_jagged_normalize_args& args,
                                                bool backward);

template <class Visit>
void visit_fields(kiln_jagged_normalize_args& args, bool backward, Visit&& visit) {
  visit("input", args.input, /*is_written=*/false);
  visit("dims", args.dims, /*is_written=*/false);
  visit("weight", args.weight, /*is_written=*/false);
  visit("bias", args.bias, /*is_written=*/false);
  visit("eps", args.eps, /*is_written=*/false);
  visit("grad_output", args.grad_output, /*is_written=*/false);
  visit("out", args.out, /*is_written=*/!backward);
  visit("mean", args.mean, /*is_written=*/!backward);
  visit("rstd", args.rstd, /*is_written=*/!backward);
  visit("grad_input", args.grad_input, /*is_written=*/true);
  visit("grad_weight", args.grad_weight, /*is_written=*/true);
  visit("grad_bias", args.grad_bias, /*is_written=*/true);
}

class Operator;

// What the command, the tuner and manifests know it as.
std::vector<const Operator*> jagged_evaluate_operators();

}  // namespace kiln::runtime
