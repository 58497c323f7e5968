// One call of cross entropy on random data, compared in full with the reference.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

#include "codegen/cross_entropy.h"
#include "tests/support/guarded_tensor.h"

namespace kiln::test {

enum class Gradient : std::uint8_t { kNone, kFused, kFusedInPlace, kBackward, kBackwardInPlace };
enum class Source : std::uint8_t { kAbsent, kHost, kDevice, kPerRow };

constexpr auto names_of(Gradient /*tag*/) {
  return std::to_array<std::string_view>(
      {"none", "fused", "fused_in_place", "backward", "backward_in_place"});
}

constexpr auto names_of(Source /*tag*/) {
  return std::to_array<std::string_view>({"absent", "host", "device", "per_row"});
}

struct RandomCase {
  std::string rows = "5";  // Leading dimensions, such as "2x3", or "scalar" for none.
  std::int64_t classes = 100;
  DType dtype = DType::kBFloat16;
  DType target = DType::kInt64;
  DType weight = DType::kNone;
  DType given_classes = DType::kNone;
  Layout layout = Layout::kContiguous;
  Layout grad_layout = Layout::kContiguous;
  codegen::Reduction reduction = codegen::Reduction::kMean;
  Gradient gradient = Gradient::kNone;
  Source grad_output = Source::kAbsent;
  Source temperature = Source::kAbsent;
  Source divisor = Source::kAbsent;
  std::optional<std::int64_t> ignore_index;
  std::optional<float> label_smoothing;
  std::optional<float> softcap;
  std::optional<float> z_loss;
  std::int64_t padding = 0;  // Columns past the classes, which hold NaN.
  std::int64_t top_k = 0;    // Lowered to the number of classes.
  bool lse = true;
  bool entropy = false;
  bool argmax = false;
  bool rank = false;
  bool batch_invariant = false;
  bool own_workspace = true;
  int seed = 0;

  template <class Self, class Visit>
  static void fields(Self& self, Visit&& visit) {
#define KILN_FIELD(name) visit(#name, self.name, "")
    KILN_FIELD(rows), KILN_FIELD(classes), KILN_FIELD(dtype), KILN_FIELD(target),
        KILN_FIELD(weight);
    KILN_FIELD(given_classes), KILN_FIELD(layout), KILN_FIELD(grad_layout), KILN_FIELD(reduction);
    KILN_FIELD(gradient), KILN_FIELD(grad_output), KILN_FIELD(temperature), KILN_FIELD(divisor);
    KILN_FIELD(ignore_index), KILN_FIELD(label_smoothing), KILN_FIELD(softcap), KILN_FIELD(z_loss);
    KILN_FIELD(padding), KILN_FIELD(top_k), KILN_FIELD(lse), KILN_FIELD(entropy),
        KILN_FIELD(argmax);
    KILN_FIELD(rank), KILN_FIELD(batch_invariant), KILN_FIELD(own_workspace), KILN_FIELD(seed);
#undef KILN_FIELD
  }

  // Whether the options make sense together.
  bool is_valid() const;

  // Reports what differs as failures of the running test.
  void check(Runtime& runtime) const;
};

// For fp32 sums and fast exponentials, relative to the size of the terms.
inline constexpr double kArithmeticError = 2e-5;

// Whether fp32 results agree with the reference.
testing::AssertionResult matches(const std::vector<double>& actual,
                                 const std::vector<double>& expected);

}  // namespace kiln::test
