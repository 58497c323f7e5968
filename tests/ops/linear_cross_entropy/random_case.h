// One call of linear cross entropy on random data, compared in full with the reference.
#pragma once

#include "tests/ops/cross_entropy/loss_case.h"

namespace kiln::test {

enum class Budget : std::uint8_t { kPreferred, kMinimum, kScarce, kBetween };

constexpr auto names_of(Budget /*tag*/) {
  return std::to_array<std::string_view>({"preferred", "minimum", "scarce", "between"});
}

struct LinearCase {
  LossCase loss;  // Its rows are the input's, and its layouts serve the classifier too.
  std::int64_t features = 72;
  std::string positions = "scalar";
  std::int64_t shift = 0;
  float spread = 2;  // The logits' standard deviation.
  bool master_weights = false;
  DType bias = DType::kNone;
  std::string gradients = "xwb";  // Of the input, the classifier and the bias.
  bool wide_gradient = false;     // The classifier's is fp32.
  bool accumulate = false;
  Source grad_lse = Source::kAbsent;
  Source grad_entropy = Source::kAbsent;
  bool grad_given = false;
  bool mean_logit = false;
  bool log_sum_sq_probs = false;
  bool token_scaling = false;
  bool accuracy = false;
  std::int64_t kept_rows = 0;  // Whose exponentials the forward call keeps for the backward one.
  Budget budget = Budget::kPreferred;
  std::int64_t batch_chunk_size = 0;
  std::optional<float> filter_eps = {};  // Above 0, the logits are such that there is much to drop.
  bool exact_grad_input = false;
  bool exact_grad_linear_weight = false;

  template <class Self, class Visit>
  static void fields(Self& self, Visit&& visit) {
    LossCase::fields(self.loss, visit);
#define KILN_FIELD(name) visit(#name, self.name, "")
    KILN_FIELD(features), KILN_FIELD(positions), KILN_FIELD(shift), KILN_FIELD(spread),
        KILN_FIELD(master_weights);
    KILN_FIELD(bias), KILN_FIELD(gradients), KILN_FIELD(wide_gradient), KILN_FIELD(accumulate),
        KILN_FIELD(grad_lse);
    KILN_FIELD(grad_entropy), KILN_FIELD(token_scaling), KILN_FIELD(accuracy), KILN_FIELD(budget),
        KILN_FIELD(batch_chunk_size);
    KILN_FIELD(filter_eps), KILN_FIELD(exact_grad_input), KILN_FIELD(exact_grad_linear_weight);
    KILN_FIELD(kept_rows), KILN_FIELD(grad_given), KILN_FIELD(mean_logit),
        KILN_FIELD(log_sum_sq_probs);
#undef KILN_FIELD
  }

  bool is_valid() const;

  // Reports what differs from the reference as failures of the running test.
  void check(Runtime& runtime) const;
};

}  // namespace kiln::test
