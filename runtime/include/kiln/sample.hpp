// Generated from codegen/ops/sample/declaration.py by `tools/dev generate`.
// The C++ form of sample.h, which describes the arguments.
#ifndef KILN_SAMPLE_HPP_
#define KILN_SAMPLE_HPP_

#include <cstdint>
#include <optional>

#include "kiln/runtime.hpp"
#include "kiln/sample.h"

namespace kiln {

struct SampleArgs {
  TensorRef logits = {};
  std::optional<std::int64_t> valid_classes = {};
  std::optional<float> softcap = {};
  TensorRef penalty_classes = {};
  TensorRef penalty_factors = {};
  TensorRef penalty_addends = {};
  TensorRef allowed = {};
  Scalar temperature = {};
  std::int64_t top_k = 0;
  TensorRef row_top_k = {};
  Scalar top_p = {};
  Scalar min_p = {};

  std::int64_t seed = 0;
  TensorRef row_seed = {};
  std::int64_t seed_offset = 0;
  TensorRef row_seed_offset = {};

  bool batch_invariant = false;
  std::optional<std::int64_t> class_start = {};

  TensorRef token = {};
  TensorRef log_prob = {};
  TensorRef top_classes = {};
  TensorRef top_log_probs = {};
  TensorRef lse = {};
  TensorRef score = {};
};

struct LinearSampleArgs {
  TensorRef input = {};
  TensorRef linear_weight = {};
  TensorRef linear_bias = {};
  std::optional<std::int64_t> valid_classes = {};
  std::optional<float> softcap = {};
  TensorRef penalty_classes = {};
  TensorRef penalty_factors = {};
  TensorRef penalty_addends = {};
  TensorRef allowed = {};
  Scalar temperature = {};
  std::int64_t top_k = 0;
  TensorRef row_top_k = {};
  Scalar top_p = {};
  Scalar min_p = {};
  std::int64_t seed = 0;
  TensorRef row_seed = {};
  std::int64_t seed_offset = 0;
  TensorRef row_seed_offset = {};
  bool batch_invariant = false;
  std::optional<std::int64_t> class_start = {};
  TensorRef token = {};
  TensorRef log_prob = {};
  TensorRef top_classes = {};
  TensorRef top_log_probs = {};
  TensorRef lse = {};
  TensorRef score = {};
};

namespace detail {

inline kiln_sample_args to_c(const SampleArgs& args) {
  return {.struct_size = sizeof(kiln_sample_args),
          .logits = args.logits.get(),
          .valid_classes = to_c(args.valid_classes),
          .softcap = to_c(args.softcap),
          .penalty_classes = args.penalty_classes.get(),
          .penalty_factors = args.penalty_factors.get(),
          .penalty_addends = args.penalty_addends.get(),
          .allowed = args.allowed.get(),
          .temperature = args.temperature.get(),
          .top_k = args.top_k,
          .row_top_k = args.row_top_k.get(),
          .top_p = args.top_p.get(),
          .min_p = args.min_p.get(),
          .seed = args.seed,
          .row_seed = args.row_seed.get(),
          .seed_offset = args.seed_offset,
          .row_seed_offset = args.row_seed_offset.get(),
          .batch_invariant = args.batch_invariant,
          .class_start = to_c(args.class_start),
          .token = args.token.get(),
          .log_prob = args.log_prob.get(),
          .top_classes = args.top_classes.get(),
          .top_log_probs = args.top_log_probs.get(),
          .lse = args.lse.get(),
          .score = args.score.get()};
}

inline kiln_linear_sample_args to_c(const LinearSampleArgs& args) {
  return {.struct_size = sizeof(kiln_linear_sample_args),
          .input = args.input.get(),
          .linear_weight = args.linear_weight.get(),
          .linear_bias = args.linear_bias.get(),
          .valid_classes = to_c(args.valid_classes),
          .softcap = to_c(args.softcap),
          .penalty_classes = args.penalty_classes.get(),
          .penalty_factors = args.penalty_factors.get(),
          .penalty_addends = args.penalty_addends.get(),
          .allowed = args.allowed.get(),
          .temperature = args.temperature.get(),
          .top_k = args.top_k,
          .row_top_k = args.row_top_k.get(),
          .top_p = args.top_p.get(),
          .min_p = args.min_p.get(),
          .seed = args.seed,
          .row_seed = args.row_seed.get(),
          .seed_offset = args.seed_offset,
          .row_seed_offset = args.row_seed_offset.get(),
          .batch_invariant = args.batch_invariant,
          .class_start = to_c(args.class_start),
          .token = args.token.get(),
          .log_prob = args.log_prob.get(),
          .top_classes = args.top_classes.get(),
          .top_log_probs = args.top_log_probs.get(),
          .lse = args.lse.get(),
          .score = args.score.get()};
}

}  // namespace detail

inline void sample(Runtime& runtime, const SampleArgs& args, const Call& call = {}) {
  detail::enqueue(kiln_sample, runtime, detail::to_c(args), call);
}

inline WorkspaceBytes workspace_bytes(Runtime& runtime, const SampleArgs& args) {
  WorkspaceBytes bytes = {};
  detail::invoke(kiln_sample_workspace_bytes, runtime, detail::to_c(args), &bytes.minimum,
                 &bytes.preferred);
  return bytes;
}

inline void linear_sample(Runtime& runtime, const LinearSampleArgs& args, const Call& call = {}) {
  detail::enqueue(kiln_linear_sample, runtime, detail::to_c(args), call);
}

inline WorkspaceBytes workspace_bytes(Runtime& runtime, const LinearSampleArgs& args) {
  WorkspaceBytes bytes = {};
  detail::invoke(kiln_linear_sample_workspace_bytes, runtime, detail::to_c(args), &bytes.minimum,
                 &bytes.preferred);
  return bytes;
}

}  // namespace kiln

#endif  // KILN_SAMPLE_HPP_
