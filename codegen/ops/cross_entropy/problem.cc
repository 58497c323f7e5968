#include "codegen/ops/cross_entropy/problem.h"

#include <fmt/format.h>

#include <algorithm>

#include "templates/common/types.h"
#include "templates/softmax/arguments.h"

namespace kiln::codegen {
namespace {

using Problem = CrossEntropyProblem;

void check_types(const Problem& problem) {
  const auto float_or_none = [](DType dtype) { return !is_index(dtype); };
  require(problem.classes >= 1 && problem.classes <= Problem::kMaxClasses,
          "classes must be given, and from 1 to 2^30");
  require(is_float(problem.dtype), "dtype must be fp16, bf16 or fp32");
  require(float_or_none(problem.weight), "weight must be fp16, bf16 or fp32");
  require(float_or_none(problem.target_logit), "target_logit must be fp16, bf16 or fp32");
  require(!is_float(problem.given_classes), "given_classes must be int32 or int64");
}

void check_options(const Problem& problem) {
  const bool describes_rows = problem.entropy || problem.argmax || problem.rank || problem.top_k ||
                              problem.given_classes != DType::kNone;
  require(problem.target != DType::kNone ||
              !(problem.weight != DType::kNone || problem.label_smoothing || problem.z_loss ||
                problem.divisor),
          "weight, label_smoothing, z_loss and divisor each need a target");
  require(!problem.rank || is_index(problem.target), "rank needs a target of class indices");
  require(!problem.divisor || problem.reduction == Reduction::kMean,
          "divisor needs the reduction mean");
  require(!problem.backward || !describes_rows,
          "entropy, argmax, rank, top-k and given classes come from the forward call, not the "
          "backward");
  require(!problem.strided || !(problem.top_k || problem.batch_invariant || problem.class_start ||
                                is_float(problem.target) || problem.target_logit != DType::kNone),
          "top-k, batch_invariant, class_start, target_logit and probability targets each need "
          "logits and a gradient whose last dimension has stride 1");
  if (problem.class_start) {
    require(!problem.grad || problem.backward,
            "with class_start, gradients come from the backward call");
    require(!problem.rank && problem.target_logit == DType::kNone,
            "rank and target_logit cannot be used with class_start");
    require(!(problem.merge && problem.backward), "a merge is a forward call");
  }
  if (problem.target_logit != DType::kNone) {
    require(is_index(problem.target), "target_logit needs a target of class indices");
    require(!(problem.grad || describes_rows || problem.label_smoothing || problem.softcap ||
              problem.temperature || problem.valid_classes),
            "with target_logit the logits are partial lse values, which give only loss, lse and "
            "statistics; label_smoothing, softcap, temperature and valid_classes need real logits");
  }
}

// A backward pass that needs a sum over the row anyway finds the statistics again on the way.
bool starts_from_statistics(const Problem& problem) {
  const bool sums_target =
      is_float(problem.target) || (problem.label_smoothing && problem.weight != DType::kNone);
  return problem.backward && (!sums_target || problem.class_start);
}

// The time of such a call is mostly that of its launches, so it takes only one.
bool sums_in_row_kernel(const Problem& problem) {
  return problem.sums_rows() && !problem.grad && !problem.merge &&
         problem.rows.size() <= device::kWarpSize;
}

KernelSpec kernel_named(std::string_view name, std::string_view file, std::string instance) {
  return {.entry_point = fmt::format("kiln_cross_entropy_{}", name),
          .header = fmt::format("ops/cross_entropy/{}.cuh", file),
          .instance = std::move(instance),
          .argument_bytes = sizeof(device::CrossEntropyArguments)};
}

KernelSpec kernel_with_options(const Problem& problem, std::string_view file,
                               std::string instance) {
  KernelSpec kernel = kernel_named(file, file, std::move(instance));
  problem.declare_target(kernel);
  problem.declare_options(kernel);
  kernel.set_number("kStatisticsWidth", Problem::statistics_width(problem.class_start.passed));
  return kernel;
}

Launch merge_launch(const Problem& problem) {
  constexpr int kWarps = 8;
  KernelSpec kernel = kernel_with_options(problem, "merge_shards", "MergeShards");
  kernel.threads = kWarps * device::kWarpSize;
  return {.kernel = std::move(kernel), .rows_per_group = kWarps};
}

KernelSpec rows_kernel(const Problem& problem) {
  KernelSpec kernel = kernel_with_options(problem, "rows", "CrossEntropyRows");
  kernel.set_flag("kSummarisesShard", problem.summarises_shard());
  kernel.set_type("Logit", problem.dtype);
  kernel.set_type("TargetLogit", problem.target_logit);
  kernel.set_flag("kGradient", problem.grad);
  kernel.set_flag("kFromStatistics", starts_from_statistics(problem));
  kernel.set_flag("kPartialLse", problem.target_logit != DType::kNone);
  kernel.set_flag("kSums", sums_in_row_kernel(problem));
  kernel.set_flag("kCounts", sums_in_row_kernel(problem) && problem.counts_targets());
  return kernel;
}

}  // namespace

void Problem::declare_target(KernelSpec& kernel) const {
  kernel.set_enum("kTargetKind", is_index(target)   ? "TargetKind::kIndex"
                                 : is_float(target) ? "TargetKind::kProbability"
                                                    : "TargetKind::kNone");
  kernel.set_type("Target", target);
  kernel.set_type("Weight", weight);
  kernel.set_flag("kWeighted", weight != DType::kNone);
  kernel.set_flag("kZLoss", z_loss.passed);
}

void Problem::declare_options(KernelSpec& kernel) const {
  kernel.set_type("GivenClass", given_classes);
  kernel.set_flag("kSmoothed", label_smoothing.passed);
  kernel.set_flag("kSoftcap", softcap.passed);
  kernel.set_flag("kTemperature", temperature.passed);
  kernel.set_flag("kEntropy", entropy);
  kernel.set_flag("kArgmax", argmax);
  kernel.set_flag("kRank", rank);
  kernel.set_flag("kTopK", top_k.passed);
  kernel.set_flag("kGivenClasses", given_classes != DType::kNone);
}

Launch Problem::totals_launch(const DeviceProfile& profile, bool counts, bool sums) const {
  KernelSpec kernel = kernel_named(sums ? "totals" : "divisors", "totals", "CrossEntropyTotals");
  Problem needed = *this;
  if (!counts) needed.target = needed.weight = DType::kNone;  // So that more plans share it.
  needed.declare_target(kernel);
  const bool many = rows.is_last();
  kernel.threads = many ? 1024 : rows.size() <= device::kWarpSize ? device::kWarpSize : 256;
  kernel.cluster = many ? std::min(8, profile.max_cluster) : 1;
  kernel.set_number("kBlocks", kernel.cluster);
  kernel.set_number("kUnroll", many ? 16 : std::max(1, rows.size() / 256));
  kernel.set_flag("kCounts", counts);
  kernel.set_flag("kSums", sums);
  const int blocks = kernel.cluster;
  return {.kernel = std::move(kernel), .blocks_per_group = blocks};
}

Problem Problem::canonical() const {
  const Problem problem = canonical_options();
  require(!problem.grad || target != DType::kNone, "a gradient needs a target");
  return problem;
}

Problem Problem::canonical_options() const {
  Problem problem = *this;
  problem.grad |= backward;
  problem.class_start.passed |= merge;
  problem.valid_classes.passed |= problem.class_start.passed;
  check_types(problem);
  check_options(problem);
  if (target == DType::kNone) problem.reduction = Reduction::kNone;
  if (alignment_of_batch(alignment, classes, dtype) != Alignment::kAligned) {
    const bool any = batch_invariant || (problem.grad && alignment == Alignment::kAny);
    problem.alignment = any ? Alignment::kAny : Alignment::kShifted;
  }
  if (strided) problem.alignment = Alignment::kAligned;  // It moves single elements.
  return problem;
}

Plan Problem::plan(const DeviceProfile& profile, const Settings& overrides) const {
  const RowWork work{.columns = classes,
                     .dtype = dtype,
                     .rows = rows,
                     .alignment = alignment,
                     .passes = starts_from_statistics(*this) ? RowPasses::kMap
                               : grad                        ? RowPasses::kReduceThenMap
                                                             : RowPasses::kReduce,
                     .padded = valid_classes.passed,
                     .selects = top_k.passed,
                     .batch_invariant = batch_invariant,
                     .strided = strided,
                     .rereads = is_float(target) ? 1 : 0};
  const RowConfig config = choose_row_config(work, profile, overrides);

  Plan plan{.launches = {}, .config = describe(config)};
  if (!merge) plan.space = row_space(work, config, profile);
  const auto append = [&](Launch launch) {
    launch.overlaps_previous = profile.overlaps_launches && !plan.launches.empty();
    plan.launches.push_back(std::move(launch));
  };
  if (counts_targets() && grad) append(totals_launch(profile, /*counts=*/true, /*sums=*/false));
  append(merge ? merge_launch(*this) : row_launch(rows_kernel(*this), work, config));
  if (sums_in_row_kernel(*this)) {
    plan.launches.back().fewest_rows = 1;  // The total of no rows is written too.
  } else if (sums_rows()) {
    append(totals_launch(profile, counts_targets() && !grad, /*sums=*/true));
  }
  return plan;
}

CrossEntropyWorkspace::CrossEntropyWorkspace(const Problem& problem, std::int64_t rows) {
  const std::size_t per_row =
      problem.sums_rows() ? static_cast<std::size_t>(rows) * sizeof(float) : 0;
  static_assert(sizeof(device::Divisors) == sizeof(device::u64));
  row_loss = problem.reduction != Reduction::kNone ? sizeof(device::Divisors) : 0;
  row_z_loss = row_loss + per_row;
  size = row_z_loss + (problem.z_loss ? per_row : 0);
}

}  // namespace kiln::codegen
