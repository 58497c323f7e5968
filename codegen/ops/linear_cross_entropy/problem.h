#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "codegen/ops/cross_entropy/problem.h"

namespace kiln::codegen {

// The kernels that a plan may have. templates/ops/linear_cross_entropy/ says what each does. Those
// with "product" or "sums" in their names are the GEMMs' epilogues alone, to follow cuBLAS.
enum class LinearRole : std::uint8_t {
  kDivisors,
  kSelectRows,
  kConvertBias,
  kConvertClassWeights,
  kMeanInput,
  kScoreClasses,
  kSortClasses,
  kPackClasses,
  kPackRows,
  kSummariseLogits,
  kSummariseProduct,
  kShareReference,
  kFinishRows,
  kMergeShards,
  kTotalLoss,
  kTotalAccuracy,
  kSumGivenGradient,
  kChooseScale,
  kPackRowsFromStatistics,
  kLogitGradient,
  kGradientOfProduct,
  kStoredGradient,
  kSumColumns,
  kSumColumnParts,
  kScatterGivenGradient,
  kInputGradient,
  kFinishInputGradient,
  kClassifierGradient,
  kRoundClassifierSums,
  kBiasGradient,
  kChooseBlocks,
  kGatherOutliers,
  kReportFilter,
};

inline constexpr int kLinearRoles = static_cast<int>(LinearRole::kReportFilter) + 1;

// Its plan has the kernels for any workspace and any alignment, with or without cuBLAS and kept
// exponentials, so none of those is a field. With gradients, it has the very kernels of a loss
// alone and of a backward call, so a program that is prewarmed for one way can take the other.
struct LinearCrossEntropyProblem {
  static constexpr std::string_view kOperator = "linear_cross_entropy";
  static constexpr int kMaxFeatures = 1 << 24;
  static constexpr std::size_t kSmallWorkspaceBytes = std::size_t{512} << 20;

  CrossEntropyProblem loss = {};  // Of the logits, whose dtype stands for the input's.
  int features = 0;
  DType linear_weight = DType::kNone;
  DType linear_bias = DType::kNone;
  bool grad_input = false;
  DType grad_linear_weight = DType::kNone;
  DType grad_linear_bias = DType::kNone;
  bool grad_entropy = false;
  bool token_scaling = false;
  bool accuracy = false;
  Passed filter_eps = {};
  DType grad_given_classes = DType::kNone;
  bool mean_logit = false;
  bool log_sum_sq_probs = false;
  Passed workspace_bytes = {};  // It changes no kernel, and gives a tuning entry of its own.
  bool keeps_logits = false;    // In fp32, for another loss's row kernel. It is not a field.

  template <class Self, class Visit>
  static void fields(Self& self, Visit&& visit) {
    visit("classes", self.loss.classes, "rows of the classifier");
    visit("features", self.features, "width of the input and the classifier");
    visit("dtype", self.loss.dtype, "type of the input: fp16, bf16 or fp32");
    visit("linear_weight", self.linear_weight,
          "fp32 for a master classifier; none means the input's type");
    visit("linear_bias", self.linear_bias, "type of the bias, or none");
    CrossEntropyProblem::loss_fields(self.loss, visit);
    visit("grad_input", self.grad_input,
          "the input's gradient is wanted; grad with none of these three means all");
    visit("grad_linear_weight", self.grad_linear_weight,
          "type of the classifier's gradient, or none");
    visit("grad_linear_bias", self.grad_linear_bias, "type of the bias's gradient, or none");
    visit("grad_entropy", self.grad_entropy, "the entropy has an upstream gradient");
    visit("token_scaling", self.token_scaling, "losses are scaled by their targets' probabilities");
    visit("accuracy", self.accuracy, "the accuracy is wanted");
    visit("filter_eps", self.filter_eps, "gradients are filtered");
    visit(
        "grad_given_classes", self.grad_given_classes,
        "type of the given classes if their log-probabilities have an upstream gradient, or none");
    visit("mean_logit", self.mean_logit, "the mean logit is wanted");
    visit("log_sum_sq_probs", self.log_sum_sq_probs,
          "ln of the sum of squared probabilities is wanted");
    visit("workspace_bytes", self.workspace_bytes,
          "gradients of over 1024 rows get under 512 MiB, and less than they prefer");
  }

  LinearCrossEntropyProblem canonical() const;
  LinearCrossEntropyProblem fallback() const { return *this; }

  DType classifier_dtype() const {
    return linear_weight == DType::kNone ? loss.dtype : linear_weight;
  }

  // A shard's is only a part of the sum, and so is not rounded.
  static constexpr DType input_gradient_dtype(DType input, bool is_shard) {
    return is_shard ? DType::kFloat32 : input;
  }

  bool may_lack_workspace() const { return loss.grad && loss.rows.is_last(); }
  bool stores_logits() const { return keeps_logits || loss.top_k; }
  bool has_given_gradient() const { return grad_given_classes != DType::kNone; }

  // Whether the target gives weight to classes other than its own.
  bool spreads() const { return is_float(loss.target) || loss.label_smoothing; }

  // Whether the logits' gradient follows from their stored exponentials, which saves a GEMM.
  bool may_use_exponentials() const;

  // Whether the input's gradient can be summed from them before their rows' sums are known.
  bool may_stream() const;

  // Whether label smoothing can be added to the gradients apart, rather than to each exponential.
  bool may_leave_out_floors() const;

  // Whether the GEMMs may be cuBLAS's. It skips no tiles, and sums in an order of its own choosing.
  bool suits_blas() const { return !filter_eps && !loss.batch_invariant; }
  bool gains_from_blas() const { return loss.rows.size() > 128; }
  bool prefers_blas(const DeviceProfile& profile) const;

  int summary_words() const;

  // The width of the gradients' tiles, on a device that has a choice.
  int feature_tile() const;

  Plan plan(const DeviceProfile& profile, const Settings& overrides) const;
};

}  // namespace kiln::codegen
