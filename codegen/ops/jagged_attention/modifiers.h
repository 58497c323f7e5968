// Compiles the text of score_mod and mask_mod into the CUDA source that
// templates/ops/jagged_attention/ calls: their values, score_mod's derivatives, and mask_mod's
// bounds by interval arithmetic.
#pragma once

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "codegen/expression/parser.h"
#include "codegen/kernel_spec.h"
#include "codegen/ops/jagged_attention/captures.h"

namespace kiln::codegen {

// Each but the score is a method of ScoreContext.
inline constexpr auto kScoreSymbols = std::to_array<std::string_view>(
    {"q_idx", "kv_idx", "batch", "head", "q_len", "kv_len", "score"});

// Its methods throw std::invalid_argument if an expression is wrong, or does not suit the captures.
class Modifiers {
 public:
  // An empty expression changes nothing. See Cheapener for `approximates`.
  Modifiers(std::string_view score_mod, std::string_view mask_mod,
            std::vector<CaptureForm> captures, bool approximates);

  // Whether a capture's subscripts differ within a block of scores.
  bool read_for_each_score() const;

  bool has_gradients() const;

  // For each axis of this capture, the name from kScoreSymbols that alone subscripts it in every
  // read, or "" if there is none.
  std::vector<std::string_view> plain_subscripts(std::size_t capture) const;

  // What a kernel needs of score_mod.
  enum class Needs : std::uint8_t { kValue, kDerivative, kCaptureGradients };

  // Adds ScoreMod, MaskMod, kHasDerivative and kHasCaptureGradients.
  void declare(KernelSpec& kernel, Needs needs) const;

 private:
  class Writer;

  std::vector<CaptureForm> captures_;
  bool approximates_;
  bool has_mask_;
  expression::Program score_;
  expression::Program mask_;
};

}  // namespace kiln::codegen
