#include "codegen/ops/linear_cross_entropy/problem.h"

#include <fmt/format.h>

#include <utility>

#include "codegen/arithmetic.h"
#include "codegen/gemm/config.h"
#include "templates/ops/linear_cross_entropy/arguments.h"

namespace kiln::codegen {
namespace {

using Problem = LinearCrossEntropyProblem;
using device::kWarpSize;
using enum LinearRole;

// One configuration for each of the three GEMMs, with fields such as "logits.tiling".
struct LinearConfig {
  GemmConfig logits;
  GemmConfig grad_input;
  GemmConfig grad_weight;
  int workers = 0;

  template <class Self, class Visit>
  static void fields(Self& self, Visit&& visit) {
    visit("workers", self.workers, "the most clusters in a GEMM's grid; 0 fills the device");
    for (const auto& part :
         {std::pair("logits", &self.logits), std::pair("grad_input", &self.grad_input),
          std::pair("grad_weight", &self.grad_weight)}) {
      GemmConfig::fields(*part.second, [&](const char* name, auto& value, const char* help) {
        visit(fmt::format("{}.{}", part.first, name).c_str(), value, help);
      });
    }
  }
};

bool has_few_rows(const Problem& problem) { return problem.loss.rows.size() <= kFewRows; }

LinearConfig heuristic(const Problem& problem) {
  const bool few_rows = has_few_rows(problem);
  const int cluster = few_rows ? 1 : 2;
  const int pace = few_rows ? 0 : 8;
  // Taking turns hides the logits' epilogue.
  const Tiling logits = !few_rows || problem.loss.batch_invariant
                            ? Tiling::kPingPong128x192
                            : narrow_tiling_for(problem.loss.rows.size());
  const Tiling across_features =
      problem.feature_tile() == 256 ? Tiling::k128x256 : Tiling::k128x192;
  // The rows are dW's K. With a short K, its epilogue is worth hiding too.
  const bool takes_turns =
      !problem.loss.rows.is_last() && problem.features >= 0.96 * round_up(problem.features, 192);
  return {.logits = {logits, cluster, 8, pace},
          .grad_input = {across_features, cluster, 8, pace},
          .grad_weight = {takes_turns ? Tiling::kPingPong128x192 : across_features, 2, 8, pace}};
}

class Planner {
 public:
  Planner(const Problem& problem, const DeviceProfile& profile, const Settings& overrides)
      : problem_(problem), loss_(problem.loss), profile_(profile), config_(heuristic(problem)) {
    for (GemmConfig* config : {&config_.logits, &config_.grad_input, &config_.grad_weight})
      *config = config->within({loss_.dtype}, profile);
    // The tiles of the logits decide the order of a row's sums.
    const GemmConfig invariant = config_.logits;
    config_ = with_settings(config_, overrides);
    if (loss_.batch_invariant) config_.logits = invariant;
    plan_.config = describe(config_);
  }

  Plan plan() && {
    if (loss_.merge) {
      add(kMergeShards, forward_kernel("merge_shards", "MergeSlotShards"), 8 * kWarpSize, 8);
    } else {
      add_preparation();
      if (!loss_.backward) add_loss();
    }
    if (loss_.sums_rows()) add_totals();
    if (loss_.grad) add_gradients();
    if (problem_.filter_eps) add_filter();
    if (!loss_.merge && !loss_.batch_invariant) add_space(config_.logits.space("logits."));
    if (problem_.grad_input) add_space(config_.grad_input.space("grad_input."));
    if (problem_.grad_linear_weight != DType::kNone)
      add_space(config_.grad_weight.space("grad_weight."));
    return std::move(plan_);
  }

 private:
  void add_space(const TuningSpace& space) {
    plan_.space.insert(plan_.space.end(), space.begin(), space.end());
  }

  void add(LinearRole role, Launch launch) {
    if (config_.workers > 0) launch.tiles.max_workers = config_.workers;
    launch.role = static_cast<int>(role);
    launch.overlaps_previous = profile_.overlaps_launches;
    plan_.launches.push_back(std::move(launch));
  }

  // Each group of the grid is one block, which takes this many rows, or whatever else it counts.
  void add(LinearRole role, KernelSpec kernel, int threads, int per_block) {
    kernel.threads = threads;
    add(role, Launch{.kernel = std::move(kernel), .rows_per_group = per_block});
  }

  KernelSpec kernel(std::string_view file, std::string instance,
                    std::size_t argument_bytes = sizeof(device::LinearArguments)) const {
    KernelSpec spec{.entry_point = fmt::format("kiln_{}", file),
                    .header = fmt::format("ops/linear_cross_entropy/{}.cuh", file),
                    .instance = std::move(instance),
                    .argument_bytes = argument_bytes};
    spec.set_type("Element", loss_.dtype);
    return spec;
  }

  KernelSpec classifier_kernel(std::string_view file, std::string instance) const {
    KernelSpec spec = kernel(file, std::move(instance));
    spec.set_type("Classifier", problem_.classifier_dtype());
    return spec;
  }

  KernelSpec kernel_with_options(const Problem& problem, std::string_view file,
                                 std::string instance) const {
    KernelSpec spec = classifier_kernel(file, std::move(instance));
    CrossEntropyProblem options = problem.loss;
    options.argmax |= problem.accuracy;
    if (problem.has_given_gradient()) options.given_classes = problem.grad_given_classes;
    options.declare_target(spec);
    options.declare_options(spec);
    spec.set_flag("kBias", problem.linear_bias != DType::kNone);
    spec.set_flag("kTokenScaling", problem.token_scaling);
    spec.set_flag("kFilters", problem.filter_eps.passed);
    spec.set_flag("kEntropyGradient", problem.grad_entropy);
    spec.set_flag("kGivenGradient", problem.has_given_gradient());
    spec.set_flag("kMeanLogit", problem.mean_logit);
    spec.set_flag("kSumsSquares", problem.log_sum_sq_probs);
    return spec;
  }

  // It knows nothing of the gradients.
  KernelSpec forward_kernel(std::string_view file, std::string instance) const {
    Problem forward = problem_;
    forward.grad_entropy = false;
    forward.grad_given_classes = DType::kNone;
    KernelSpec spec = kernel_with_options(forward, file, std::move(instance));
    spec.set_flag("kMayStore", forward.may_use_exponentials());
    spec.set_flag("kStoresLogits", forward.stores_logits());
    return spec;
  }

  // It knows nothing of the outputs.
  KernelSpec backward_kernel(std::string_view file, std::string instance) const {
    Problem backward = problem_;
    backward.accuracy = backward.mean_logit = backward.log_sum_sq_probs = false;
    backward.loss.entropy = backward.loss.argmax = backward.loss.rank = false;
    backward.loss.top_k = {};
    backward.loss.given_classes = DType::kNone;
    return kernel_with_options(backward, file, std::move(instance));
  }

  void add_conversion(LinearRole role, std::string_view what, DType from) {
    KernelSpec spec{.entry_point = fmt::format("kiln_convert_{}", what),
                    .header = "ops/linear_cross_entropy/convert.cuh",
                    .instance = "Convert",
                    .argument_bytes = sizeof(device::ConvertArguments)};
    spec.set_type("From", from);
    spec.set_type("To", DType::kFloat32);
    add(role, std::move(spec), 256, 256);
  }

  device::Masked when_filtered(device::Masked masked) const {
    return problem_.filter_eps ? masked : device::Masked::kNothing;
  }

  void add_packing(LinearRole role, bool from_statistics) {
    KernelSpec spec = from_statistics ? backward_kernel("pack_rows", "PackRows")
                                      : forward_kernel("pack_rows", "PackRows");
    if (from_statistics) spec.entry_point += "_from_statistics";
    spec.set_flag("kFromStatistics", from_statistics);
    add(role, std::move(spec), 4 * kWarpSize, 4);
  }

  // Kiln's own GEMM is planned beside cuBLAS's, as that may not be installed.
  void add_logit_gemm(LinearRole role, LinearRole after_blas, KernelSpec spec,
                      device::Masked masked) {
    spec.argument_bytes = sizeof(device::GemmWith<device::LinearArguments>);
    if (problem_.prefers_blas(profile_)) add(after_blas, epilogue_launch(spec));
    add(role, gemm_launch(std::move(spec),
                          {.dtype = loss_.dtype,
                           .few_rows = has_few_rows(problem_),
                           .masked = masked,
                           .may_start_early = role == kSummariseLogits && !loss_.rows.is_last()},
                          config_.logits, profile_));
  }

  void add_preparation() {
    if (loss_.counts_targets() && loss_.grad)
      add(kDivisors, loss_.totals_launch(profile_, /*counts=*/true, /*sums=*/false));
    KernelSpec select = kernel("select_rows", "SelectRows");
    loss_.declare_target(select);
    add(kSelectRows, std::move(select), loss_.rows.is_last() ? 1024 : 128, 0);
    add(kPackClasses, classifier_kernel("pack_classes", "PackClasses"), 8 * kWarpSize, 8);
    if (problem_.linear_bias != DType::kNone)
      add_conversion(kConvertBias, "bias", problem_.linear_bias);
    if (problem_.spreads() && loss_.weight != DType::kNone)
      add_conversion(kConvertClassWeights, "class_weights", loss_.weight);
  }

  void add_loss() {
    add_packing(kPackRows, /*from_statistics=*/false);
    add_logit_gemm(kSummariseLogits, kSummariseProduct,
                   forward_kernel("summarise_logits", "SummariseLogits"), device::Masked::kNothing);
    KernelSpec finish = forward_kernel("finish_rows", "FinishRows");
    finish.set_flag("kSummarisesShard", loss_.summarises_shard());
    // The warps of a block take neighbouring rows, whose summaries share sectors of memory.
    add_by_rows(kFinishRows, std::move(finish), !loss_.rows.is_last() && !loss_.batch_invariant);
  }

  // A block takes each row, or else a warp does.
  void add_by_rows(LinearRole role, KernelSpec spec, bool by_blocks) {
    constexpr int kThreads = 256;
    spec.set_number("kThreadsPerRow", by_blocks ? kThreads : kWarpSize);
    add(role, std::move(spec), kThreads, by_blocks ? 1 : kThreads / kWarpSize);
  }

  void add_column_sums(LinearRole role, DType dtype) {
    KernelSpec spec{.entry_point = "kiln_column_sums",
                    .header = "ops/linear_cross_entropy/column_sums.cuh",
                    .instance = "ColumnSums",
                    .argument_bytes = sizeof(device::ColumnSumArguments)};
    spec.set_type("Element", dtype);
    add(role, std::move(spec), 256, device::kLineBytes / size_of(dtype));
  }

  void add_stored_gradient() {
    if (problem_.may_stream())
      add(kShareReference, kernel("share_reference", "ShareReference"), 8 * kWarpSize, 8);
    KernelSpec spec = backward_kernel("stored_gradient", "StoredGradient");
    spec.set_flag("kClassifierGradient", problem_.grad_linear_weight != DType::kNone);
    if (problem_.may_leave_out_floors()) {
      add_column_sums(kSumColumns, loss_.dtype);
      add_column_sums(kSumColumnParts, DType::kFloat32);
    }
    const bool rewrites_rows = loss_.label_smoothing || problem_.grad_entropy ||
                               loss_.dtype == DType::kFloat16 || loss_.target == DType::kNone ||
                               loss_.class_start;
    add_by_rows(kStoredGradient, std::move(spec), rewrites_rows || !loss_.rows.is_last());
  }

  void add_totals() {
    add(kTotalLoss, loss_.totals_launch(profile_, loss_.counts_targets(), /*sums=*/true));
    if (problem_.accuracy) {
      Launch launch = CrossEntropyProblem{.rows = loss_.rows, .target = loss_.target}.totals_launch(
          profile_, /*counts=*/true, /*sums=*/true);
      launch.kernel.entry_point = "kiln_total_accuracy";
      add(kTotalAccuracy, std::move(launch));
    }
  }

  void add_given_gradient(LinearRole role, std::string_view verb, std::string instance) {
    KernelSpec spec = backward_kernel("given_gradient", std::move(instance));
    spec.entry_point = fmt::format("kiln_{}_given_gradient", verb);
    add(role, std::move(spec), 4 * kWarpSize, 4);
  }

  void add_gradients() {
    if (problem_.has_given_gradient()) {
      add_given_gradient(kSumGivenGradient, "sum", "SumGivenGradient");
      add_given_gradient(kScatterGivenGradient, "scatter", "ScatterGivenGradient");
    }
    if (loss_.dtype == DType::kFloat16)
      add(kChooseScale, backward_kernel("choose_scale", "ChooseScale"), 1024, 0);
    add_packing(kPackRowsFromStatistics, /*from_statistics=*/true);
    KernelSpec logits = backward_kernel("logit_gradient", "LogitGradient");
    logits.set_flag("kSummarises", problem_.filter_eps && loss_.backward);
    add_logit_gemm(kLogitGradient, kGradientOfProduct, std::move(logits),
                   when_filtered(device::Masked::kResult));
    if (problem_.may_use_exponentials()) add_stored_gradient();
    const device::Masked masked = when_filtered(device::Masked::kA);
    if (problem_.grad_input) {
      const GemmWork work{
          .dtype = loss_.dtype, .b_transposed = true, .splits = true, .masked = masked};
      add(kInputGradient, gemm_launch(stored_gemm("kiln_input_gradient", DType::kNone, work), work,
                                      config_.grad_input, profile_));
      KernelSpec finish = classifier_kernel("finish_input_gradient", "FinishInputGradient");
      finish.set_type("Out", Problem::input_gradient_dtype(loss_.dtype, loss_.class_start.passed));
      finish.set_flag("kGivenGradient", problem_.has_given_gradient());
      add_by_rows(kFinishInputGradient, std::move(finish), !loss_.rows.is_last());
    }
    if (problem_.grad_linear_weight != DType::kNone) {
      const GemmWork work{.dtype = loss_.dtype,
                          .a_transposed = true,
                          .b_transposed = true,
                          .masked = masked,
                          .scatters = problem_.filter_eps.passed,
                          .subtracts = problem_.may_leave_out_floors()};
      const KernelSpec spec =
          stored_gemm("kiln_classifier_gradient", problem_.grad_linear_weight, work);
      add(kClassifierGradient, gemm_launch(spec, work, config_.grad_weight, profile_));
      if (problem_.prefers_blas(profile_)) add(kRoundClassifierSums, epilogue_launch(spec));
    }
    if (problem_.grad_linear_bias != DType::kNone) {
      KernelSpec spec = kernel("bias_gradient", "BiasGradient");
      spec.set_type("Out", problem_.grad_linear_bias);
      spec.set_flag("kFilters", problem_.filter_eps.passed);
      spec.set_flag("kHasFloors", problem_.may_leave_out_floors());
      add(kBiasGradient, std::move(spec), 256, device::kLineBytes / size_of(loss_.dtype));
    }
  }

  void add_filter() {
    // Each gradient's GEMM leaves out whole steps of its cluster's tiles.
    for (const GemmConfig& config : {config_.grad_input, config_.grad_weight}) {
      require(config.cluster_rows() == 128 || config.cluster_rows() == 256,
              "with filter_eps, a gradient's cluster of tiles must have 128 or 256 rows");
    }
    const auto named = [](KernelSpec spec, std::string_view name) {
      spec.entry_point = fmt::format("kiln_{}", name);
      return spec;
    };
    add(kMeanInput, named(kernel("order_classes", "MeanInput"), "mean_input"), 16 * kWarpSize,
        kWarpSize);
    KernelSpec score = classifier_kernel("order_classes", "ScoreClasses");
    score.set_flag("kBias", problem_.linear_bias != DType::kNone);
    add(kScoreClasses, named(std::move(score), "score_classes"), 8 * kWarpSize, 8);
    add(kSortClasses,
        named(kernel("order_classes", "SortClasses", sizeof(device::SortArguments)),
              "sort_classes"),
        256, 256);
    add(kChooseBlocks, kernel("choose_blocks", "ChooseBlocks"), device::kGroupRows, 1);
    if (!loss_.backward) add(kGatherOutliers, kernel("gather_outliers", "GatherOutliers"), 512, 0);
    add(kReportFilter, kernel("report_filter", "ReportFilter"), 1024, 0);
  }

  const Problem& problem_;
  const CrossEntropyProblem& loss_;
  const DeviceProfile& profile_;
  LinearConfig config_;
  Plan plan_;
};

}  // namespace

Problem Problem::canonical() const {
  Problem problem = *this;
  const bool names_gradients =
      grad_input || grad_linear_weight != DType::kNone || grad_linear_bias != DType::kNone;
  problem.loss.grad |= names_gradients;
  problem.loss.entropy |= grad_entropy && !loss.backward;
  if (has_given_gradient() && !loss.backward) problem.loss.given_classes = grad_given_classes;
  problem.loss = problem.loss.canonical_options();
  problem.loss.alignment = Alignment::kAligned;
  if (linear_weight == loss.dtype) problem.linear_weight = DType::kNone;
  if (problem.loss.grad && !names_gradients) {
    problem.grad_input = true;
    problem.grad_linear_weight = classifier_dtype();
    problem.grad_linear_bias = linear_bias;
  }
  const auto suits_input = [&](DType dtype) {
    return dtype == DType::kNone || dtype == DType::kFloat32 || dtype == loss.dtype;
  };
  require(features >= 1 && features <= kMaxFeatures, "features must be given, and from 1 to 2^24");
  require(suits_input(linear_weight) && suits_input(grad_linear_weight),
          "linear_weight and its gradient must be fp32 or of the input's type");
  require(!is_index(linear_bias) && !is_index(grad_linear_bias),
          "linear_bias and its gradient must be fp16, bf16 or fp32");
  require(grad_linear_bias == DType::kNone || linear_bias != DType::kNone,
          "grad_linear_bias needs linear_bias");
  require(!(token_scaling || accuracy) || is_index(loss.target),
          "token_scaling and accuracy need a target of class indices");
  require(!grad_entropy || problem.loss.grad, "grad_entropy needs a gradient to be asked for");
  require(!has_given_gradient() || (is_index(grad_given_classes) && problem.loss.grad),
          "grad_given_classes must be int32 or int64, and needs a gradient to be asked for");
  require(!(accuracy || mean_logit || log_sum_sq_probs) || !loss.backward,
          "accuracy, mean_logit and log_sum_sq_probs come from the forward call, not the backward");
  require(!(mean_logit || log_sum_sq_probs) || !problem.loss.class_start,
          "mean_logit and log_sum_sq_probs cannot be used with class_start");
  require(!filter_eps || (!spreads() && (is_index(loss.target) || !problem.loss.grad)),
          "filter_eps needs a target of class indices, and no label_smoothing");
  require(!filter_eps || !has_given_gradient(),
          "filter_eps cannot be used with a gradient for given_log_probs");
  if (!problem.loss.grad) problem.filter_eps = {};
  if (!problem.may_lack_workspace()) problem.workspace_bytes = {};
  if (problem.filter_eps) {
    require(
        !loss.batch_invariant || loss.backward,
        "filter_eps orders the classes by the batch, so with batch_invariant its gradients must "
        "come from the backward call");
  }
  return problem;
}

// Softcap's slope is stored with them. That hides ln p, and would have to multiply smoothing's
// floor.
bool Problem::may_use_exponentials() const {
  return !keeps_logits && !is_float(loss.target) &&
         !(loss.softcap && (loss.label_smoothing || grad_entropy));
}

bool Problem::may_stream() const {
  return may_use_exponentials() && grad_input && is_index(loss.target) &&
         loss.dtype != DType::kFloat16 && !loss.label_smoothing && !grad_entropy &&
         !has_given_gradient();
}

// In the other cases the exponentials are rewritten anyway, or the classifier has no whole vectors.
bool Problem::may_leave_out_floors() const {
  return may_use_exponentials() && loss.label_smoothing && is_index(loss.target) &&
         loss.dtype != DType::kFloat16 && !grad_entropy && !has_given_gradient() &&
         !loss.class_start && features * size_of(loss.dtype) % device::kWidestAccess == 0;
}

bool Problem::prefers_blas(const DeviceProfile& profile) const {
  return suits_blas() && codegen::prefers_blas(loss.dtype, gains_from_blas(), profile);
}

int Problem::summary_words() const {
  return 2 + (loss.entropy ? 1 : 0) + (spreads() ? 2 : 0) + (loss.argmax || accuracy ? 2 : 0) +
         (loss.rank ? 1 : 0) + (mean_logit ? 1 : 0) + (log_sum_sq_probs ? 1 : 0) +
         (filter_eps || loss.entropy || loss.top_k ? 1 : 0) +
         (filter_eps && !loss.backward ? 1 : 0);
}

int Problem::feature_tile() const {
  const auto used = [&](int columns) {
    return features / static_cast<double>(round_up(features, columns));
  };
  return used(256) + 0.02 >= used(192) ? 256 : 192;
}

Plan Problem::plan(const DeviceProfile& profile, const Settings& overrides) const {
  return Planner(*this, profile, overrides).plan();
}

}  // namespace kiln::codegen
