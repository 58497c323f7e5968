// Generated from codegen/ops/sample/declaration.py by `tools/dev generate`.
// The functions that this folder defines for the rest of the library.
#pragma once

#include <vector>

#include "kiln/sample.h"
#include "runtime/core/call.h"

namespace kiln::runtime {

void sample(Runtime& runtime, const kiln_sample_args& args, const kiln_call& call, bool backward);
WorkspaceBytes sample_workspace_bytes(const Runtime* runtime, const kiln_sample_args& args,
                                      bool backward);

void linear_sample(Runtime& runtime, const kiln_linear_sample_args& args, const kiln_call& call,
                   bool backward);
WorkspaceBytes linear_sample_workspace_bytes(const Runtime* runtime,
                                             const kiln_linear_sample_args& args, bool backward);

// The fields that it shares with sample.
inline kiln_sample_args sample_part(const kiln_linear_sample_args& args) {
  kiln_sample_args part{};
  part.valid_classes = args.valid_classes;
  part.softcap = args.softcap;
  part.penalty_classes = args.penalty_classes;
  part.penalty_factors = args.penalty_factors;
  part.penalty_addends = args.penalty_addends;
  part.allowed = args.allowed;
  part.temperature = args.temperature;
  part.top_k = args.top_k;
  part.row_top_k = args.row_top_k;
  part.top_p = args.top_p;
  part.min_p = args.min_p;
  part.seed = args.seed;
  part.row_seed = args.row_seed;
  part.seed_offset = args.seed_offset;
  part.row_seed_offset = args.row_seed_offset;
  part.batch_invariant = args.batch_invariant;
  part.class_start = args.class_start;
  part.token = args.token;
  part.log_prob = args.log_prob;
  part.top_classes = args.top_classes;
  part.top_log_probs = args.top_log_probs;
  part.lse = args.lse;
  part.score = args.score;
  return part;
}

class Operator;

// What the command, the tuner and manifests know it as.
std::vector<const Operator*> sample_operators();

}  // namespace kiln::runtime
