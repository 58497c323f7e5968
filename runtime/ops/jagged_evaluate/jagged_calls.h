// The named operators on jagged tensors, as calls of kiln/jagged.h on tensors that go by name.
#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "codegen/fields.h"
#include "runtime/ops/jagged_evaluate/expansion.h"
#include "runtime/ops/jagged_evaluate/request.h"
#include "runtime/segments/named_tensors.h"

namespace kiln::runtime {

enum class JaggedFamily : std::uint8_t { kPointwise, kPadding, kReduction, kSoftmax, kNorm };

struct JaggedName {
  std::string_view name;
  JaggedFamily family;
  int op;  // A kiln_reducer or a kiln_normalizer.
  std::string_view summary;

  bool is_reducer(kiln_reducer reducer) const {
    return family == JaggedFamily::kReduction && op == reducer;
  }
  bool normalizes() const { return family >= JaggedFamily::kSoftmax; }
  bool selects() const { return is_reducer(KILN_REDUCER_MIN) || is_reducer(KILN_REDUCER_MAX); }
  bool has_bias() const {
    return family == JaggedFamily::kNorm && op == KILN_NORMALIZER_LAYER_NORM;
  }
};

inline constexpr auto kJaggedNames = std::to_array<JaggedName>({
    {"jagged_pointwise", JaggedFamily::kPointwise, 0,
     "An expression of each element of a jagged tensor"},
    {"jagged_to_padded", JaggedFamily::kPadding, 0, "A jagged tensor as a dense one"},
    {"jagged_sum", JaggedFamily::kReduction, KILN_REDUCER_SUM,
     "Sums along axes of a jagged tensor"},
    {"jagged_mean", JaggedFamily::kReduction, KILN_REDUCER_MEAN, "Means, likewise"},
    {"jagged_var", JaggedFamily::kReduction, KILN_REDUCER_VAR, "Variances, likewise"},
    {"jagged_prod", JaggedFamily::kReduction, KILN_REDUCER_PROD, "Products, likewise"},
    {"jagged_min", JaggedFamily::kReduction, KILN_REDUCER_MIN,
     "Minima and their indices, likewise"},
    {"jagged_max", JaggedFamily::kReduction, KILN_REDUCER_MAX,
     "Maxima and their indices, likewise"},
    {"jagged_any", JaggedFamily::kReduction, KILN_REDUCER_ANY,
     "Whether any element is not 0, likewise"},
    {"jagged_all", JaggedFamily::kReduction, KILN_REDUCER_ALL, "Whether no element is 0, likewise"},
    {"jagged_softmax", JaggedFamily::kSoftmax, KILN_NORMALIZER_SOFTMAX,
     "Softmax along axes of a jagged tensor"},
    {"jagged_log_softmax", JaggedFamily::kSoftmax, KILN_NORMALIZER_LOG_SOFTMAX,
     "Its logarithm, likewise"},
    {"jagged_layer_norm", JaggedFamily::kNorm, KILN_NORMALIZER_LAYER_NORM, "Layer norm, likewise"},
    {"jagged_rms_norm", JaggedFamily::kNorm, KILN_NORMALIZER_RMS_NORM, "RMS norm, likewise"},
});

// The options that decide which kernels run, and so are fields of a problem too.
struct JaggedChoices {
  static constexpr const char* kExampleExpression = "values + a";

  explicit JaggedChoices(const JaggedName& op)
      : op(&op), dim(op.family == JaggedFamily::kNorm ? "" : "1") {}

  const JaggedName* op;
  std::string expression = kExampleExpression;
  codegen::AnyDType out = {DType::kNone};
  std::string dim;
  bool indices = true;
  bool grad = false;

  template <class Self, class Visit>
  static void fields(Self& self, Visit&& visit) {
    const JaggedFamily family = self.op->family;
    if (family == JaggedFamily::kPointwise) {
      visit("expression", self.expression, "of values and other, which are jagged, and of a and b");
      visit("out_dtype", self.out, "type of the output, or none for that of float values");
    }
    if (family >= JaggedFamily::kReduction) {
      visit("dim", self.dim,
            family == JaggedFamily::kNorm
                ? "axes, such as 1,2; by default the ragged one and those after it"
                : "axes, such as 1 or 0,1");
    }
    if (self.op->selects()) visit("indices", self.indices, "write indices too");
    visit("grad", self.grad, "write the gradients too");
  }
};

struct JaggedOptions {
  JaggedChoices choices;
  std::int64_t ragged_dim = 1;
  bool keepdim = false;
  float correction = 1;
  float eps = 1e-5F;
  std::optional<std::int64_t> length = {};
  std::string padding = "0";

  template <class Self, class Visit>
  static void fields(Self& self, Visit&& visit) {
    const JaggedName& op = *self.choices.op;
    JaggedChoices::fields(self.choices, visit);
    visit("ragged_dim", self.ragged_dim, "the ragged axis, where the batch is axis 0");
    if (op.family == JaggedFamily::kReduction)
      visit("keepdim", self.keepdim, "keep the reduced axes");
    if (op.is_reducer(KILN_REDUCER_VAR))
      visit("correction", self.correction, "subtracted from the count");
    if (op.family == JaggedFamily::kNorm) visit("eps", self.eps, "added to the variance");
    if (op.family != JaggedFamily::kPadding) return;
    visit("length", self.length, "of a padded segment; by default the longest");
    visit("padding", self.padding, "what follows each segment");
  }
};

std::vector<std::string> jagged_input_names(const JaggedName& op);

// What the operator runs, in order. The requests refer to the tensors and to the options.
class JaggedCalls {
 public:
  JaggedCalls(JaggedOptions options, NamedTensors& tensors);
  JaggedCalls(const JaggedCalls&) = delete;
  JaggedCalls& operator=(const JaggedCalls&) = delete;
  ~JaggedCalls() = default;

  const std::vector<Requests>& all() const { return calls_; }

 private:
  class Builder;

  JaggedOptions options_;
  std::string gradient_expression_;
  std::deque<Expansion> expansions_;
  std::vector<Requests> calls_;
};

}  // namespace kiln::runtime
