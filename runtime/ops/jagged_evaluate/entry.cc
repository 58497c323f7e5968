#include "runtime/ops/jagged_evaluate/entry.h"

#include "runtime/ops/jagged_evaluate/evaluation.h"
#include "runtime/ops/jagged_evaluate/operators.h"

namespace kiln::runtime {

void jagged_validate(Runtime& runtime, const kiln_jagged_validate_args& args, const kiln_call& call,
                     bool /*backward*/) {
  evaluate(runtime, requests_for(args), call);
}

void jagged_copy(Runtime& runtime, const kiln_jagged_copy_args& args, const kiln_call& call,
                 bool /*backward*/) {
  evaluate(runtime, requests_for(args), call);
}

void jagged_evaluate(Runtime& runtime, const kiln_jagged_evaluate_args& args, const kiln_call& call,
                     bool /*backward*/) {
  evaluate(runtime, requests_for(args), call);
}

WorkspaceBytes jagged_evaluate_workspace_bytes(const Runtime* runtime,
                                               const kiln_jagged_evaluate_args& args,
                                               bool /*backward*/) {
  return WorkspaceBytes::exactly(workspace_bytes_for(requests_for(args), *runtime));
}

void jagged_reduce(Runtime& runtime, const kiln_jagged_reduce_args& args, const kiln_call& call,
                   bool backward) {
  evaluate(runtime, requests_for(args, backward), call);
}

WorkspaceBytes jagged_reduce_workspace_bytes(const Runtime* runtime,
                                             const kiln_jagged_reduce_args& args, bool backward) {
  return WorkspaceBytes::exactly(workspace_bytes_for(requests_for(args, backward), *runtime));
}

void jagged_normalize(Runtime& runtime, const kiln_jagged_normalize_args& args,
                      const kiln_call& call, bool backward) {
  evaluate(runtime, requests_for(args, backward), call);
}

WorkspaceBytes jagged_normalize_workspace_bytes(const Runtime* runtime,
                                                const kiln_jagged_normalize_args& args,
                                                bool backward) {
  return WorkspaceBytes::exactly(workspace_bytes_for(requests_for(args, backward), *runtime));
}

}  // namespace kiln::runtime
