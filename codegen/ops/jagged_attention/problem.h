#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

#include "codegen/device_profile.h"
#include "codegen/fields.h"
#include "codegen/plan.h"

namespace kiln::codegen {

enum class Activation : std::uint8_t { kSoftmax, kSilu };

constexpr auto names_of(Activation /*tag*/) {
  return std::to_array<std::string_view>({"softmax", "silu"});
}

// kKeys gives dV too, unless the plan has kValues. kFused and kFinish together can stand for
// kQueries and kKeys.
enum class AttentionRole : std::uint8_t {
  kForward,
  kQueries,
  kKeys,
  kValues,
  kFused,
  kFinish,
  kDeltas,
  kSinks,
  kScheduleDecode,
  kDecode,
  kMergeDecode,
};

inline constexpr int kMaxHeadSize = 256;

// With fewer keys in a segment, adding up dQ in memory costs more than two more GEMMs do.
inline constexpr int kFusesFrom = 512;

// The part of the problem that is not text.
struct AttentionForm {
  DType dtype = DType::kBFloat16;
  int head_size = 128;
  int value_size = 0;
  bool aligned = true;
  Activation activation = Activation::kSoftmax;
  Passed dropout_p = {};
  bool backward = false;
  bool decode = false;  // It changes no kernel, and gives such calls a tuning entry of their own.
  bool paged = false;
  bool cached = false;  // The plan has the decode pass.

  template <class Self, class Visit>
  static void fields(Self& self, Visit&& visit) {
    visit("dtype", self.dtype, "type of the query, key and value: fp16, bf16 or fp32");
    visit("head_size", self.head_size, "elements in a query or a key, up to 256");
    visit("value_size", self.value_size, "elements in a value; 0 for the head size");
    visit("aligned", self.aligned, "every vector starts at a multiple of 16 bytes");
    visit("activation", self.activation, "what makes weights of the scores: softmax or silu");
    visit("dropout_p", self.dropout_p, "weights are dropped");
    visit("backward", self.backward, "the backward call alone");
    visit("decode", self.decode, "a forward call has at most 4 queries a segment, on average");
    visit("paged", self.paged, "the keys and values are in pages");
    visit("cached", self.cached, "a forward call has more keys than queries");
  }

  static bool is_decode(std::int64_t queries, std::int64_t segments) {
    return queries <= 4 * segments;
  }

  // Sizes become whole lines of shared memory, but for the common ones of 80 and 96.
  AttentionForm canonical() const;
};

// Nothing here depends on a length, a batch size, a number of heads or a causal or sliding mask.
struct AttentionProblem {
  static constexpr std::string_view kOperator = "jagged_attention";

  AttentionForm form = {};
  std::string score_mod = {};
  std::string mask_mod = {};
  std::string captures = {};

  template <class Self, class Visit>
  static void fields(Self& self, Visit&& visit) {
    AttentionForm::fields(self.form, visit);
    visit("score_mod", self.score_mod, "an expression that replaces each score");
    visit("mask_mod", self.mask_mod, "an expression that says which scores count");
    visit("captures", self.captures,
          "what those name, as NAME:DTYPE or NAME:DTYPE:grad with spaces between");
  }

  // Throws if an expression is wrong, or does not suit the captures.
  AttentionProblem canonical() const;
  AttentionProblem fallback() const;
  AttentionProblem last_resort() const;

  // A pass's tiles say its boxes' rows, own and then other, and its rows_per_group those of a job.
  Plan plan(const DeviceProfile& profile, const Settings& overrides) const;
};

}  // namespace kiln::codegen
