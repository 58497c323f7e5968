#include "codegen/ops/normalize/problem.h"

#include <algorithm>
#include <utility>

namespace kiln::codegen {
namespace {

using Problem = NormalizeProblem;

DType parameter_type(const Problem& problem) {
  return problem.weight != DType::kNone ? problem.weight : problem.bias;
}

KernelSpec rows_kernel(const Problem& problem) {
  constexpr std::array kFunctions = {"RowFunction::kSoftmax", "RowFunction::kLogSoftmax",
                                     "RowFunction::kLayerNorm", "RowFunction::kRmsNorm"};
  KernelSpec kernel{
      .entry_point = problem.backward ? "kiln_normalize_backward" : "kiln_normalize",
      .header = problem.backward ? "ops/normalize/backward.cuh" : "ops/normalize/forward.cuh",
      .instance = problem.backward ? "NormalizeBackward" : "Normalize",
      .argument_bytes = sizeof(device::NormalizeArguments)};
  kernel.set_enum("kFunction", kFunctions.at(static_cast<std::size_t>(problem.function)));
  kernel.set_flag("kIsNorm", problem.is_norm());
  kernel.set_type("Element", problem.dtype);
  kernel.set_type("Weight", parameter_type(problem));
  kernel.set_flag("kWeighted", problem.weight != DType::kNone);
  kernel.set_flag(problem.backward ? "kGivesBias" : "kBiased", problem.bias != DType::kNone);
  kernel.set_flag("kGivesWeight", problem.grad_weight);
  kernel.set_flag("kResidual", problem.residual);
  return kernel;
}

Launch sum_launch(const Problem& problem, const DeviceProfile& profile) {
  KernelSpec kernel{.entry_point = "kiln_normalize_sum_partials",
                    .header = "ops/normalize/sum_partials.cuh",
                    .instance = "SumPartials",
                    .threads = device::kSumThreads,
                    .argument_bytes = sizeof(device::NormalizeArguments)};
  kernel.set_type("Weight", parameter_type(problem));
  return {.kernel = std::move(kernel),
          .rows_per_group = device::kSummedColumns,
          .overlaps_previous = profile.overlaps_launches};
}

// Each group has a fixed share of the rows, so one that had to wait for room would double the time.
// Clusters cannot use every multiprocessor.
int groups_that_fit(const RowConfig& config, const DeviceProfile& profile) {
  const int blocks = profile.multiprocessors * config.resident_blocks;
  return config.cluster == 1 ? blocks * config.rows_per_block
                             : std::max(1, blocks * 7 / 8 / config.cluster);
}

}  // namespace

Problem Problem::canonical() const {
  require(columns >= 1 && columns <= kMaxColumns, "columns must be given, and from 1 to 2^30");
  require(is_float(dtype) && !is_index(weight) && !is_index(bias),
          "dtype, weight and bias must be fp16, bf16 or fp32");
  require(is_norm() || parameter_type(*this) == DType::kNone, "only a norm has a weight or a bias");
  require(bias == DType::kNone || bias == parameter_type(*this),
          "the bias must have the weight's type");
  require(!grad_weight || (backward && weight != DType::kNone),
          "grad_weight needs a weight and the backward call");
  Problem problem = *this;
  problem.alignment = alignment_of_batch(alignment, columns, dtype);
  if (problem.alignment == Alignment::kShifted && summed_gradients() > 0) return fallback();
  return problem;
}

Plan Problem::plan(const DeviceProfile& profile, const Settings& overrides) const {
  const RowWork work{.columns = columns,
                     .dtype = dtype,
                     .rows = rows,
                     .alignment = alignment,
                     .passes = RowPasses::kReduceThenMap,
                     .operands = backward || residual ? 2 : 1,
                     .sums_columns = summed_gradients() > 0};
  const RowConfig config = choose_row_config(work, profile, overrides);
  Plan plan{.launches = {row_launch(rows_kernel(*this), work, config)},
            .config = describe(config),
            .space = row_space(work, config, profile)};
  if (work.sums_columns) {
    require(config.rows_per_block == 1 || columns <= 4096, "rows this wide cannot share a block");
    plan.launches.front().tiles.max_workers = groups_that_fit(config, profile);
    plan.launches.push_back(sum_launch(*this, profile));
  }
  return plan;
}

}  // namespace kiln::codegen
