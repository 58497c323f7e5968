// Generated from codegen/ops/linear_cross_entropy/declaration.py by `tools/dev generate`.
// The functions that this folder defines for the rest of the library.
#pragma once

#include <cstring>
#include <vector>

#include "kiln/losses.h"
#include "runtime/core/call.h"

namespace kiln::runtime {

void linear_cross_entropy(Runtime& runtime, const kiln_linear_cross_entropy_args& args,
                          const kiln_call& call, bool backward);

// `runtime` may be null.
WorkspaceBytes linear_cross_entropy_workspace_bytes(const Runtime* runtime,
                                                    const kiln_linear_cross_entropy_args& args,
                                                    bool backward);

// The fields that it shares with cross_entropy.
inline kiln_cross_entropy_args cross_entropy_part(const kiln_linear_cross_entropy_args& args) {
  kiln_cross_entropy_args part{};
  part.target = args.target;
  part.weight = args.weight;
  part.given_classes = args.given_classes;
  std::memcpy(&part.reduction, &args.reduction, sizeof part.reduction);  // It may hold any int.
  part.ignore_index = args.ignore_index;
  part.label_smoothing = args.label_smoothing;
  part.softcap = args.softcap;
  part.temperature = args.temperature;
  part.z_loss = args.z_loss;
  part.valid_classes = args.valid_classes;
  part.divisor = args.divisor;
  part.batch_invariant = args.batch_invariant;
  part.grad_output = args.grad_output;
  part.loss = args.loss;
  part.lse = args.lse;
  part.statistics = args.statistics;
  part.entropy = args.entropy;
  part.argmax = args.argmax;
  part.rank = args.rank;
  part.top_classes = args.top_classes;
  part.top_log_probs = args.top_log_probs;
  part.given_log_probs = args.given_log_probs;
  part.class_start = args.class_start;
  part.shard_summary = args.shard_summary;
  part.shard_summaries = args.shard_summaries;
  return part;
}

class Operator;

// What the command, the tuner and manifests know it as.
std::vector<const Operator*> linear_cross_entropy_operators();

}  // namespace kiln::runtime
