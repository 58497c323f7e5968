#include "codegen/ops/jagged_matmul/problem.h"

#include <utility>

#include "codegen/gemm/config.h"
#include "templates/ops/jagged_matmul/arguments.h"

namespace kiln::codegen {
namespace {

// A problem's width is one of these. The first does not matter to its kernel.
constexpr int kPerRowWidth = 16;
constexpr int kSmallWidth = 256;
constexpr int kLargeWidth = 2048;

// Neighbouring tiles may belong to different segments, so there are no clusters and no pace.
struct MatmulConfig {
  Tiling tiling = Tiling::kPortable;
  int band = 8;
  int stages = 0;
  int workers = 0;

  template <class Self, class Visit>
  static void fields(Self& self, Visit&& visit) {
    visit("tiling", self.tiling, "the size of a tile, and how warpgroups share it");
    visit("band", self.band, "rasterisation: tiles along M before the next along N");
    visit("stages", self.stages, "steps in shared memory; 0 for as many as fit");
    visit("workers", self.workers, "the most blocks in the grid; 0 fills the device");
  }
};

MatmulConfig heuristic(const MatmulProblem& problem, const DeviceProfile& profile) {
  if (!profile.has_warpgroups() || problem.dtype == DType::kFloat32 || !problem.aligned) return {};
  if (problem.width > kSmallWidth && problem.columns > kNarrowestTile) return {Tiling::k128x256};
  // Tiles that it fills read the input half as often.
  if (problem.form != MatmulForm::kContracted && problem.columns % kSmallWidth == 0)
    return {Tiling::k128x256};
  // A small GEMM is bound by memory, and gains most from writing one tile during the next.
  return {Tiling::kPingPong128x128, 1};
}

TuningSpace space_around(const MatmulConfig& config) {
  TuningSpace space = {{{"band", {"1", "4", "8", "16"}}}};
  if (config.tiling == Tiling::kPortable) return space;
  space[0]["stages"] = {"0", "3"};
  // Taller or wider ones would leave no registers for finding the tiles.
  space.insert(space.begin(),
               {{"tiling", {"128x128", "128x192", "128x256", "256x128", "turns128x128"}}});
  return space;
}

Launch per_row(DType dtype, const DeviceProfile& profile) {
  constexpr int kWarps = device::kPerRowThreads / device::kWarpSize;
  constexpr int kWorkersEach = 64;  // Many more than are resident, as holes make their work uneven.
  KernelSpec kernel{.entry_point = "kiln_matmul_per_row",
                    .header = "ops/jagged_matmul/per_row.cuh",
                    .instance = "PerRowMatmul",
                    .threads = device::kPerRowThreads,
                    .argument_bytes = sizeof(device::MatmulArguments)};
  kernel.dynamic_shared_bytes = kWarps * device::kWarpBufferBytes;
  kernel.set_type("Element", dtype);
  return {.kernel = std::move(kernel),
          .rows_per_group = 16,
          .tiles = {.columns = device::kPerRowColumns,
                    .max_workers = kWorkersEach * profile.multiprocessors}};
}

Launch sum_splits(DType dtype) {
  KernelSpec kernel{.entry_point = "kiln_matmul_sum_splits",
                    .header = "ops/jagged_matmul/sum_splits.cuh",
                    .instance = "SumSplits",
                    .threads = device::kSumSplitsThreads,
                    .argument_bytes = sizeof(device::MatmulArguments)};
  kernel.set_type("Element", dtype);
  return {.kernel = std::move(kernel),
          .rows_per_group = device::kSumSplitsThreads,
          .role = static_cast<int>(MatmulRole::kSumSplits)};
}

}  // namespace

MatmulProblem MatmulProblem::canonical() const {
  require(is_float(dtype), "dtype must be fp16, bf16 or fp32");
  require(width >= 0 && columns >= 0, "width and columns must be at least 0");
  if (form == MatmulForm::kRows) return {dtype, form, kPerRowWidth, kPerRowWidth};
  const bool contracts = form == MatmulForm::kContracted;
  return {dtype,
          contracts ? form : MatmulForm::kSegments,
          width <= kSmallWidth ? kSmallWidth : kLargeWidth,
          columns <= kNarrowestTile ? kNarrowestTile : 2 * kNarrowestTile,
          transpose_other && !contracts,
          bias && !contracts,
          aligned};
}

MatmulProblem MatmulProblem::fallback() const {
  MatmulProblem problem = *this;
  problem.aligned = form == MatmulForm::kRows;
  return problem;
}

MatmulProblem MatmulProblem::last_resort() const {
  MatmulProblem problem = fallback();
  problem.transpose_other = false;
  return problem;
}

Plan MatmulProblem::plan(const DeviceProfile& profile, const Settings& overrides) const {
  if (form == MatmulForm::kRows) return {{per_row(dtype, profile)}, {}, {}};
  const MatmulConfig config = with_settings(heuristic(*this, profile), overrides);
  require(aligned || is_portable(config.tiling), "only a portable tiling takes any alignment");
  const bool contracts = form == MatmulForm::kContracted;
  KernelSpec kernel{.entry_point = contracts ? "kiln_matmul_contracted" : "kiln_matmul_rows",
                    .header = "ops/jagged_matmul/matmul.cuh",
                    .instance = contracts ? "ContractedMatmul" : "RowMatmul",
                    .argument_bytes = sizeof(device::MatmulArguments)};
  kernel.set_type("Element", dtype);
  kernel.set_flag("kContracts", contracts);
  kernel.set_flag("kBias", bias);
  kernel.set_flag("kAligned", aligned);
  Plan plan = {
      {gemm_launch(std::move(kernel),
                   {.dtype = dtype, .a_transposed = contracts, .b_transposed = !transpose_other},
                   {config.tiling, 1, config.band, 0, config.stages}, profile)},
      describe(config),
      space_around(config)};
  if (config.workers > 0) plan.launches[0].tiles.max_workers = config.workers;
  if (contracts) plan.launches.push_back(sum_splits(dtype));
  return plan;
}

}  // namespace kiln::codegen
