#include "codegen/ops/jagged_attention/pass.h"

#include <algorithm>
#include <array>
#include <utility>

#include "codegen/arithmetic.h"
#include "templates/gemm/arguments.h"
#include "templates/ops/jagged_attention/arguments.h"

namespace kiln::codegen {
namespace {

using device::kWarpSize;

constexpr int kWarpRows = 16;
constexpr int kGroupRows = 64;
constexpr int kMaxStages = 4;
constexpr int kPortableStages = 2;

// The alignment of swizzled tiles. The size of the struct that holds them is a multiple of it.
constexpr int kSharedAlignment = 1024;

// The registers that a thread needs beside its accumulators and scores.
constexpr int kOtherRegisters = 32;

int stage_bytes(const PassWork& work, const PassConfig& config) {
  return config.step_rows * ((work.head_size + work.value_size) * size_of(work.dtype) +
                             (work.keys_resident ? device::kRowStatsBytes : 0));
}

int bytes_beside_stages(const PassWork& work, const PassConfig& config) {
  const int resident_width = work.head_size + (work.resident_operands() == 2 ? work.value_size : 0);
  return config.job_stages * config.tile_rows * resident_width * size_of(work.dtype) +
         config.tile_rows / kWarpRows * device::kWarpBufferBytes +
         (config.warpgroups ? device::kNoteBytes : device::kTicketBytes);
}

int stages_that_fit(const PassWork& work, const PassConfig& config, const DeviceProfile& profile) {
  const int usable = profile.shared_bytes_per_block / kSharedAlignment * kSharedAlignment;
  return (usable - bytes_beside_stages(work, config)) / stage_bytes(work, config);
}

int registers_for(const PassWork& work, const PassConfig& config) {
  const int sums = work.is_forward ? work.value_size
                                   : (work.gives_dq_or_dk ? work.head_size : 0) +
                                         (work.gives_dv ? work.value_size : 0);
  return (sums + work.resident_operands() * config.step_rows) / 2 + kOtherRegisters;
}

// The producer's setmaxnreg budget. Two consumer warpgroups can spare it some registers, but three
// get only just what they need.
int producer_registers(const PassWork& work, const PassConfig& config) {
  return config.tile_rows > 2 * kGroupRows ? 32 : work.keys_resident ? 40 : 56;
}

int registers_in(const PassWork& work, const PassConfig& config) {
  if (!config.warpgroups) return 255;
  const int consumers = config.tile_rows / kGroupRows;
  return ((consumers == 2 ? 504 : 512) - producer_registers(work, config)) / consumers;
}

bool fits(const PassWork& work, const PassConfig& config, const DeviceProfile& profile,
          int stages) {
  return stages_that_fit(work, config, profile) >= stages &&
         registers_for(work, config) <= registers_in(work, config);
}

// The largest tiles that fit. A third consumer warpgroup keeps the tensor cores busier, but only a
// light forward pass has the registers for it. The keys pass takes short steps, as it also holds
// the row stats of each query in a step.
PassConfig for_warpgroups(const PassWork& work, const DeviceProfile& profile) {
  for (PassConfig config : {PassConfig{true, 192, 128}, {true, 128, 128}, {true, 128, 64}}) {
    if (config.tile_rows == 192 && !(work.is_forward && work.is_light)) continue;
    if ((config.step_rows == 128 && work.keys_resident) || !fits(work, config, profile, 2))
      continue;
    // Prefetching the next job's resident tile is worth less than a third stage, but more than a
    // fourth.
    config.job_stages = 2;
    if (!fits(work, config, profile, 3)) config.job_stages = 1;
    return config;
  }
  return {true, 128, 64};
}

void check(const PassWork& work, const PassConfig& config, const DeviceProfile& profile) {
  const auto is_among = [](int value, std::initializer_list<int> choices) {
    return std::ranges::count(choices, value) > 0;
  };
  if (config.warpgroups) {
    require(can_use_warpgroups(work, profile),
            "warpgroups do not suit this type, alignment or device");
    require(is_among(config.tile_rows, {128, 192}) && is_among(config.step_rows, {64, 128}),
            "with warpgroups, tile_rows must be 128 or 192, and step_rows 64 or 128");
    require(is_among(config.job_stages, {1, 2}) && config.stages >= 0 && config.stages <= 8,
            "job_stages must be 1 or 2, and stages at most 8");
  } else {
    require(is_among(config.tile_rows, {16, 32, 64, 128}) &&
                is_among(config.step_rows, {16, 32, 64, 128}),
            "tile_rows and step_rows must be 16, 32, 64 or 128");
    require(config.job_stages == 1 && config.stages == 0,
            "only warpgroups have a choice of stages");
  }
  require(
      fits(work, config, profile, config.warpgroups ? std::max(config.stages, 1) : kPortableStages),
      "the tiles do not fit in the registers and the shared memory");
}

}  // namespace

bool can_use_warpgroups(const PassWork& work, const DeviceProfile& profile) {
  return profile.has_warpgroups() && work.dtype != DType::kFloat32 && work.aligned;
}

PassConfig PassConfig::heuristic(const PassWork& work, bool warpgroups,
                                 const DeviceProfile& profile) {
  if (warpgroups) return for_warpgroups(work, profile);
  // The compiler unrolls an fp32 GEMM in full, so its steps are short. A 16-bit one needs spare
  // registers.
  constexpr int kSpareRegisters = 48;
  for (const auto& [tile_rows, step_rows] : {std::pair(64, 64), {64, 32}, {64, 16}, {32, 16}}) {
    const PassConfig config = {false, tile_rows, step_rows};
    if (work.dtype == DType::kFloat32 && step_rows > 16) continue;
    if (step_rows > 16 &&
        registers_for(work, config) + kSpareRegisters > registers_in(work, config))
      continue;
    if (fits(work, config, profile, kPortableStages)) return config;
  }
  return {false, 16, 16};
}

TuningSpace PassConfig::space(const std::string& prefix) const {
  if (!warpgroups)
    return {
        {{prefix + "tile_rows", doublings(32, 128)}, {prefix + "step_rows", doublings(16, 64)}}};
  return {{{prefix + "tile_rows", {"128", "192"}},
           {prefix + "step_rows", {"64", "128"}},
           {prefix + "job_stages", {"1", "2"}},
           {prefix + "stages", {"0", "2"}}}};
}

Launch pass_launch(KernelSpec kernel, const PassWork& work, const PassConfig& config,
                   const DeviceProfile& profile) {
  check(work, config, profile);
  const int stages = !config.warpgroups ? kPortableStages
                     : config.stages > 0
                         ? config.stages
                         : std::min(stages_that_fit(work, config, profile), kMaxStages);
  kernel.header = "ops/jagged_attention/attention.cuh";
  kernel.instance = work.is_forward ? "ForwardAttention" : "BackwardAttention";
  kernel.argument_bytes = sizeof(device::AttentionArguments);
  kernel.threads =
      (config.tile_rows + (config.warpgroups ? kGroupRows : 0)) / kWarpRows * kWarpSize;
  kernel.dynamic_shared_bytes = round_up(
      bytes_beside_stages(work, config) + stages * stage_bytes(work, config), kSharedAlignment);
  kernel.set_type("Element", work.dtype);
  kernel.set_number("kHeadSize", work.head_size);
  kernel.set_number("kValueSize", work.value_size);
  kernel.set_flag("kAligned", work.aligned);
  kernel.set_flag("kIsForward", work.is_forward);
  kernel.set_flag("kKeysResident", work.keys_resident);
  kernel.set_number("kResidentOperands", work.resident_operands());
  kernel.set_flag("kGivesDv", work.gives_dv);
  kernel.set_flag("kWarpgroups", config.warpgroups);
  kernel.set_number("kTileRows", config.tile_rows);
  kernel.set_number("kStepRows", config.step_rows);
  kernel.set_number("kJobStages", config.job_stages);
  kernel.set_number("kStages", stages);
  kernel.set_number("kSharedBytes", kernel.dynamic_shared_bytes);
  kernel.set_number("kProducerRegisters", producer_registers(work, config));

  // Overestimating the occupancy is harmless: a block that starts late finds no job left, and
  // exits.
  constexpr int kMaxResident = 4;
  const int resident =
      config.warpgroups
          ? 1
          : std::min(profile.shared_bytes_per_block / kernel.dynamic_shared_bytes, kMaxResident);
  return {.kernel = std::move(kernel),
          .rows_per_group = config.tile_rows,
          .tiles = {.max_workers = profile.multiprocessors * resident,
                    .a_box_rows = config.warpgroups ? config.tile_rows : 0,
                    .b_box_rows = config.warpgroups ? config.step_rows : 0}};
}

}  // namespace kiln::codegen
