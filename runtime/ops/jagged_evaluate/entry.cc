#include "runtime/ops/jagged_evaluate/entry.h"

#include "runtime/ops/jagged_evaluate/evaluation.h"
#include "runtime/ops/jagged_evaluate/operators.h"
#include "runtime/ops/jagged_evaluate/recorded.h"

namespace kiln::runtime {
namespace {

template <class Args>
void run(Runtime& runtime, const Args& args, const Requests& requests, const kiln_call& call,
         bool backward) {
  const auto describe = [&] { return entry_for(args, backward); };
  const PublicCall scope(describe);
  evaluate(runtime, requests, call);
}

}  // namespace

void jagged_validate(Runtime& runtime, const kiln_jagged_validate_args& args, const kiln_call& call,
                     bool backward) {
  run(runtime, args, requests_for(args), call, backward);
}

void jagged_copy(Runtime& runtime, const kiln_jagged_copy_args& args, const kiln_call& call,
                 bool backward) {
  run(runtime, args, requests_for(args), call, backward);
}

void jagged_evaluate(Runtime& runtime, const kiln_jagged_evaluate_args& args, const kiln_call& call,
                     bool backward) {
  const Expansion expansion(args);
  run(runtime, args, requests_for(args, expansion), call, backward);
}

WorkspaceBytes jagged_evaluate_workspace_bytes(const Runtime* /*runtime*/,
                                               const kiln_jagged_evaluate_args& args,
                                               bool /*backward*/) {
  const Expansion expansion(args);
  return WorkspaceBytes::exactly(workspace_bytes_for(requests_for(args, expansion)));
}

void jagged_reduce(Runtime& runtime, const kiln_jagged_reduce_args& args, const kiln_call& call,
                   bool backward) {
  run(runtime, args, requests_for(args, backward), call, backward);
}

WorkspaceBytes jagged_reduce_workspace_bytes(const Runtime* /*runtime*/,
                                             const kiln_jagged_reduce_args& args, bool backward) {
  return WorkspaceBytes::exactly(workspace_bytes_for(requests_for(args, backward)));
}

void jagged_normalize(Runtime& runtime, const kiln_jagged_normalize_args& args,
                      const kiln_call& call, bool backward) {
  run(runtime, args, requests_for(args, backward), call, backward);
}

WorkspaceBytes jagged_normalize_workspace_bytes(const Runtime* /*runtime*/,
                                                const kiln_jagged_normalize_args& args,
                                                bool backward) {
  return WorkspaceBytes::exactly(workspace_bytes_for(requests_for(args, backward)));
}

}  // namespace kiln::runtime
