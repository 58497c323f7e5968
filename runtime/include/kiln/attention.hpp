// Generated from codegen/ops/jagged_attention/declaration.py by `tools/dev generate`.
// The C++ form of attention.h, which describes the arguments.
#ifndef KILN_ATTENTION_HPP_
#define KILN_ATTENTION_HPP_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "kiln/attention.h"
#include "kiln/jagged.hpp"
#include "kiln/runtime.hpp"

namespace kiln::jagged {

enum class Activation { kSoftmax = KILN_ACTIVATION_SOFTMAX, kSilu = KILN_ACTIVATION_SILU };

struct AttentionArgs {
  JaggedRef query = {};
  JaggedRef key = {};
  JaggedRef value = {};
  std::optional<float> scale = {};

  bool is_causal = false;
  bool align_bottom_right = false;
  std::optional<std::int64_t> window_left = {};
  std::optional<std::int64_t> window_right = {};

  Activation activation = Activation::kSoftmax;
  std::optional<float> output_scale = {};

  std::optional<float> dropout_p = {};
  std::int64_t seed = 0;
  std::int64_t seed_offset = 0;
  TensorRef random_state = {};

  const char* score_mod = nullptr;
  const char* mask_mod = nullptr;
  std::vector<Operand> captures = {};

  JaggedRef grad_output = {};
  JaggedRef grad_lse = {};

  JaggedRef out = {};
  JaggedRef lse = {};
  JaggedRef statistics = {};
  JaggedRef grad_query = {};
  JaggedRef grad_key = {};
  JaggedRef grad_value = {};
  std::vector<Operand> grad_captures = {};

  TensorRef sinks = {};
  TensorRef grad_sinks = {};
  bool nondeterministic = false;

  TensorRef page_table = {};
  TensorRef kv_lengths = {};
};

namespace detail {

// The result points into temporaries, so it lasts until the end of the expression.
inline kiln_jagged_attention_args to_c(const AttentionArgs& args, OperandRoom&& captures = {},
                                       OperandRoom&& grad_captures = {}) {
  return {.struct_size = sizeof(kiln_jagged_attention_args),
          .query = args.query.get(),
          .key = args.key.get(),
          .value = args.value.get(),
          .scale = to_c(args.scale),
          .is_causal = args.is_causal,
          .align_bottom_right = args.align_bottom_right,
          .window_left = to_c(args.window_left),
          .window_right = to_c(args.window_right),
          .activation = static_cast<kiln_activation>(args.activation),
          .output_scale = to_c(args.output_scale),
          .dropout_p = to_c(args.dropout_p),
          .seed = args.seed,
          .seed_offset = args.seed_offset,
          .random_state = args.random_state.get(),
          .score_mod = args.score_mod,
          .mask_mod = args.mask_mod,
          .captures = listed(args.captures, captures),
          .grad_output = args.grad_output.get(),
          .grad_lse = args.grad_lse.get(),
          .out = args.out.get(),
          .lse = args.lse.get(),
          .statistics = args.statistics.get(),
          .grad_query = args.grad_query.get(),
          .grad_key = args.grad_key.get(),
          .grad_value = args.grad_value.get(),
          .grad_captures = listed(args.grad_captures, grad_captures),
          .sinks = args.sinks.get(),
          .grad_sinks = args.grad_sinks.get(),
          .nondeterministic = args.nondeterministic,
          .page_table = args.page_table.get(),
          .kv_lengths = args.kv_lengths.get()};
}

}  // namespace detail

inline void attention(Runtime& runtime, const AttentionArgs& args, const Call& call = {}) {
  detail::enqueue(kiln_jagged_attention, runtime, detail::to_c(args), call);
}

inline void attention_backward(Runtime& runtime, const AttentionArgs& args, const Call& call = {}) {
  detail::enqueue(kiln_jagged_attention_backward, runtime, detail::to_c(args), call);
}

inline std::size_t workspace_bytes(Runtime& runtime, const AttentionArgs& args,
                                   bool backward = false) {
  std::size_t bytes = {};
  detail::invoke(kiln_jagged_attention_workspace_bytes, runtime, detail::to_c(args), backward,
                 &bytes);
  return bytes;
}

}  // namespace kiln::jagged

#endif  // KILN_ATTENTION_HPP_
