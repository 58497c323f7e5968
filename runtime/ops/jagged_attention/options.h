// Generated from codegen/ops/jagged_attention/declaration.py by `tools/dev generate`.
// The arguments that are options of `kiln run`.
#pragma once

#include "kiln/attention.h"
#include "runtime/registry/operator.h"

constexpr auto names_of(kiln_activation /*tag*/) {
  return std::to_array<std::string_view>({"softmax", "silu"});
}

namespace kiln::runtime {

struct JaggedAttentionOptions {
  std::optional<float> scale = {};
  bool is_causal = {};
  bool align_bottom_right = {};
  std::optional<std::int64_t> window_left = {};
  std::optional<std::int64_t> window_right = {};
  kiln_activation activation = KILN_ACTIVATION_SOFTMAX;
  std::optional<float> output_scale = {};
  std::optional<float> dropout_p = {};
  std::int64_t seed = {};
  std::int64_t seed_offset = {};
  std::string score_mod = {};
  std::string mask_mod = {};
  bool nondeterministic = {};

  template <class Self, class Visit>
  static void fields(Self& self, Visit&& visit) {
    visit("scale", self.scale, "of the scores; by default 1 / sqrt(head size)");
    visit("is_causal", self.is_causal, "a query sees no later key");
    visit("align_bottom_right", self.align_bottom_right,
          "the last query is level with the last key, not the first with the first");
    visit("window_left", self.window_left, "the most earlier keys that a query sees");
    visit("window_right", self.window_right, "the most later ones");
    visit("activation", self.activation, "what makes weights of the scores: softmax or silu");
    visit("output_scale", self.output_scale, "a factor of the output");
    visit("dropout_p", self.dropout_p, "the chance that a weight is dropped");
    visit("seed", self.seed, "of the dropout");
    visit("seed_offset", self.seed_offset, "likewise");
    visit("score_mod", self.score_mod,
          "an expression that replaces each score; it may name any tensor of the file");
    visit("mask_mod", self.mask_mod, "an expression that says which scores count, likewise");
    visit("nondeterministic", self.nondeterministic, "grad_query may be summed in any order");
  }

  // Afterwards `args` points into these options.
  template <class Args>
  void copy_to(Args& args) const {
    args.scale = pointer_to(scale);
    args.is_causal = is_causal;
    args.align_bottom_right = align_bottom_right;
    args.window_left = pointer_to(window_left);
    args.window_right = pointer_to(window_right);
    args.activation = activation;
    args.output_scale = pointer_to(output_scale);
    args.dropout_p = pointer_to(dropout_p);
    args.seed = seed;
    args.seed_offset = seed_offset;
    args.score_mod = score_mod.c_str();
    args.mask_mod = mask_mod.c_str();
    args.nondeterministic = nondeterministic;
  }
};

}  // namespace kiln::runtime
