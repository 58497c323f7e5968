#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "codegen/any_problem.h"
#include "codegen/device_profile.h"
#include "codegen/fields.h"
#include "codegen/plan.h"
#include "codegen/row_bucket.h"
#include "codegen/softmax/row_config.h"

namespace kiln::codegen {

enum class Reduction : std::uint8_t { kMean, kSum, kNone };

constexpr auto names_of(Reduction /*tag*/) {
  return std::to_array<std::string_view>({"mean", "sum", "none"});
}

struct CrossEntropyProblem {
  static constexpr std::string_view kOperator = "cross_entropy";
  static constexpr int kMaxClasses = 1 << 30;

  int classes = 0;
  RowBucket rows = {};
  Alignment alignment = Alignment::kAligned;
  DType dtype = DType::kBFloat16;
  DType target = DType::kInt64;
  DType weight = DType::kNone;
  DType target_logit = DType::kNone;
  DType given_classes = DType::kNone;
  Reduction reduction = Reduction::kMean;
  bool grad = false;
  bool backward = false;
  Passed divisor = {};
  Passed label_smoothing = {};
  Passed softcap = {};
  Passed temperature = {};
  Passed z_loss = {};
  Passed valid_classes = {};
  Passed class_start = {};
  bool merge = false;
  Passed top_k = {};
  bool entropy = false;
  bool argmax = false;
  bool rank = false;
  bool batch_invariant = false;
  bool strided = false;

  template <class Self, class Visit>
  static void fields(Self& self, Visit&& visit) {
    visit("classes", self.classes, "width of a row of logits");
    visit("dtype", self.dtype, "type of the logits: fp16, bf16 or fp32");
    visit("alignment", self.alignment, "where rows start: aligned, shifted or any");
    visit("target_logit", self.target_logit,
          "type of the target logit beside partial lse values, or none");
    visit("valid_classes", self.valid_classes, "the number of real classes is passed");
    visit("strided", self.strided, "a row's classes are not adjacent");
    loss_fields(self, visit);
  }

  // Those that say nothing of where the logits come from.
  template <class Self, class Visit>
  static void loss_fields(Self& self, Visit&& visit) {
    visit("rows", self.rows, "number of rows; only its bucket matters");
    visit("target", self.target,
          "int32 or int64 for indices, a float type for probabilities, or none");
    visit("weight", self.weight, "type of the class weights, or none");
    visit("given_classes", self.given_classes,
          "type of the classes whose log-probabilities are wanted, or none");
    visit("reduction", self.reduction, "mean, sum or none");
    visit("grad", self.grad, "gradients are written too");
    visit("backward", self.backward, "gradients alone, from saved statistics");
    visit("divisor", self.divisor, "the mean's divisor is passed");
    visit("label_smoothing", self.label_smoothing, "label smoothing is passed");
    visit("softcap", self.softcap, "a softcap is passed");
    visit("temperature", self.temperature, "a temperature is passed");
    visit("z_loss", self.z_loss, "a z-loss factor is passed");
    visit("class_start", self.class_start, "the classes are one shard of them all");
    visit("merge", self.merge, "the shards' summaries are merged");
    visit("top_k", self.top_k, "the best classes are wanted");
    visit("entropy", self.entropy, "the entropy is wanted");
    visit("argmax", self.argmax, "the best class is wanted");
    visit("rank", self.rank, "the target's rank is wanted");
    visit("batch_invariant", self.batch_invariant, "a row's results do not depend on its batch");
  }

  // The one spelling of this problem among those that need the same kernels. Throws if the fields
  // contradict each other.
  CrossEntropyProblem canonical() const;

  // The same, but it allows a gradient with no target, which other outputs may have.
  CrossEntropyProblem canonical_options() const;

  // The problem whose kernels serve this one's calls wherever their tensors start.
  CrossEntropyProblem fallback() const {
    CrossEntropyProblem problem = *this;
    problem.alignment = Alignment::kAny;
    return problem.canonical();
  }

  // PyTorch's callers copy strided classes if few rows are adjacent.
  std::vector<AnyProblem> companions() const {
    if (!strided) return {};
    CrossEntropyProblem copied = *this;
    copied.strided = false;
    return {AnyProblem(copied.fallback())};
  }

  // Whether the divisors of a mean have to be found from the targets.
  bool counts_targets() const {
    return reduction == Reduction::kMean && is_index(target) && !divisor;
  }
  bool summarises_shard() const { return class_start && !merge && !backward; }
  bool sums_rows() const {
    return reduction != Reduction::kNone && !backward && !summarises_shard();
  }

  // A shard cannot find the sum of a target's weights again, so it saves that too.
  static constexpr int statistics_width(bool is_shard) { return is_shard ? 3 : 2; }

  Plan plan(const DeviceProfile& profile, const Settings& overrides) const;

  // Parts of the plan, for other losses to build theirs from.
  void declare_target(KernelSpec& kernel) const;
  void declare_options(KernelSpec& kernel) const;
  Launch totals_launch(const DeviceProfile& profile, bool counts, bool sums) const;
};

// Byte offsets into a call's workspace. First come the divisors for a mean's gradient, or with no
// gradient the count of finished rows.
struct CrossEntropyWorkspace {
  CrossEntropyWorkspace(const CrossEntropyProblem& problem, std::int64_t rows);

  std::size_t row_loss;
  std::size_t row_z_loss;
  std::size_t size;
};

}  // namespace kiln::codegen
