#include "codegen/ops/jagged_attention/pass.h"

#include <algorithm>
#include <array>
#include <bit>
#include <utility>

#include "codegen/arithmetic.h"
#include "templates/gemm/arguments.h"
#include "templates/ops/jagged_attention/arguments.h"

namespace kiln::codegen {
namespace {

using device::kWarpSize;

constexpr int kFragmentRows = 16;
constexpr int kGroupRows = 64;
constexpr int kMaxStages = 4;
constexpr int kPortableStages = 2;
constexpr int kMaxResident = 4;

// The alignment of swizzled tiles. The size of the struct that holds them is a multiple of it.
constexpr int kSharedAlignment = 1024;

// The registers that a thread needs beside its accumulators and operands.
constexpr int kOtherRegisters = 24;

// Of a row in shared memory, which is whole lines.
int row_bytes(const PassWork& work, int width) {
  return round_up(width * size_of(work.dtype), device::kLineBytes);
}

int stage_bytes(const PassWork& work, const PassConfig& config) {
  return config.step_rows * (row_bytes(work, work.head_size) + row_bytes(work, work.value_size) +
                             (work.keys_resident ? device::kRowStatsBytes : 0));
}

int consumer_groups(const PassConfig& config) { return std::max(config.tile_rows / kGroupRows, 2); }

int scratch_bytes(const PassWork& work, const PassConfig& config) {
  if (!config.warpgroups) return device::kTicketBytes;
  const int warps = consumer_groups(config) * kGroupRows / kFragmentRows;
  if (!work.is_fused) return warps * device::kWarpBufferBytes + device::kNoteBytes;
  return config.tile_rows * row_bytes(work, config.step_rows) +
         config.term_stages * config.step_rows * work.head_size * size_of(DType::kFloat32) +
         device::kNoteBytes;
}

int bytes_beside_stages(const PassWork& work, const PassConfig& config) {
  const int resident = row_bytes(work, work.head_size) +
                       (work.resident_operands() == 2 ? row_bytes(work, work.value_size) : 0);
  return config.job_stages * config.tile_rows * resident + scratch_bytes(work, config);
}

int stages_that_fit(const PassWork& work, const PassConfig& config, const DeviceProfile& profile) {
  const int usable = profile.shared_bytes_per_block / kSharedAlignment * kSharedAlignment;
  return (usable - bytes_beside_stages(work, config)) / stage_bytes(work, config);
}

int shared_bytes(const PassWork& work, const PassConfig& config, int stages) {
  return round_up(bytes_beside_stages(work, config) + stages * stage_bytes(work, config),
                  kSharedAlignment);
}

int registers_for(const PassWork& work, const PassConfig& config) {
  const int dq_or_dk = work.gives_dq_or_dk ? work.head_size : 0;
  const int dv = work.gives_dv ? work.value_size : 0;
  const int sums = work.is_forward  ? work.value_size
                   : work.is_wide() ? std::max(dq_or_dk, dv)
                                    : dq_or_dk + dv;
  const int floats = (sums + work.resident_operands() * config.step_rows) / 2;
  if (!config.warpgroups) return floats * config.slab_rows / kFragmentRows + kOtherRegisters;
  return floats + (work.is_forward ? config.step_rows / 4 : 0) + kOtherRegisters;
}

// The producer's setmaxnreg budget. It spills with the fewest, which costs less than if a consumer
// did.
int producer_registers(const PassWork& work, const PassConfig& config) {
  if (consumer_groups(config) > 2) return 32;
  return !work.keys_resident ? 56 : config.step_rows > 64 ? 24 : 40;
}

int registers_in(const PassWork& work, const PassConfig& config) {
  if (!config.warpgroups) return 255;
  const int consumers = consumer_groups(config);
  return ((consumers == 2 ? 504 : 512) - producer_registers(work, config)) / consumers;
}

// The streamed rows of a section of job.cuh. The fused pass's jobs follow one another closely, so
// they need only a part of those in the L2 cache, and wait less for their turns if a section is
// wide.
int section_rows(const PassWork& work) {
  const unsigned bytes = work.is_fused ? 64 << 20 : 16 << 20;
  return static_cast<int>(
      std::bit_floor(bytes / ((work.head_size + work.value_size) * size_of(work.dtype))));
}

bool fits(const PassWork& work, const PassConfig& config, const DeviceProfile& profile,
          int stages) {
  return stages_that_fit(work, config, profile) >= stages &&
         registers_for(work, config) <= registers_in(work, config);
}

// The largest tiles that fit. A third consumer warpgroup keeps the tensor cores busier, but only a
// light forward pass on narrow heads has the registers for it. The keys pass takes short steps, as
// it also holds the row stats of each query in a step.
PassConfig for_warpgroups(const PassWork& work, const DeviceProfile& profile) {
  if (work.is_fused) {
    return {.warpgroups = true,
            .tile_rows = kFusedTileRows,
            .step_rows = fused_step_rows(work.head_size, work.value_size),
            .term_stages = 2};
  }
  // Each is {warpgroups, tile_rows, step_rows}.
  const int tile_rows = work.is_wide() ? 64 : 128;
  for (PassConfig config :
       {PassConfig{true, 192, 128}, {true, 192, 96}, {true, 128, 128}, {true, tile_rows, 64}}) {
    if (config.tile_rows == 192 &&
        !(work.is_forward && work.is_light && std::max(work.head_size, work.value_size) < 128))
      continue;
    if ((config.step_rows == 128 && work.keys_resident) || !fits(work, config, profile, 2))
      continue;
    // In a backward pass, prefetching the next job's resident tile is worth less than a third
    // stage.
    config.job_stages = 2;
    if (!fits(work, config, profile, work.is_forward ? 2 : 3)) config.job_stages = 1;
    return config;
  }
  return {true, tile_rows, 64};
}

// How many blocks a multiprocessor holds. A 16-bit GEMM needs spare registers for its operands.
int blocks_that_fit(const PassWork& work, const PassConfig& config, const DeviceProfile& profile) {
  constexpr int kRegisterFile = 65536;
  const int registers = registers_for(work, config) + (config.step_rows > 16 ? 32 : 0);
  if (registers > registers_in(work, config)) return 0;
  return std::min({kRegisterFile / (registers * config.tile_rows / config.slab_rows * kWarpSize),
                   profile.shared_bytes_per_block / shared_bytes(work, config, kPortableStages),
                   kMaxResident});
}

// Warps hide one another's latency, so many blocks come first, and large tiles second. The compiler
// unrolls an fp32 GEMM in full, so its steps are short.
PassConfig for_warps(const PassWork& work, const DeviceProfile& profile) {
  struct Choice {
    PassConfig config;  // {warpgroups, tile_rows, step_rows, slab_rows}
    int fewest_blocks;
  };
  for (auto [config, fewest_blocks] : {Choice{{false, 64, 64, 16}, 3},
                                       {{false, 128, 64, 32}, 2},
                                       {{false, 64, 64, 16}, 2},
                                       {{false, 64, 32, 16}, 2},
                                       {{false, 64, 64, 16}, 1},
                                       {{false, 64, 32, 16}, 1},
                                       {{false, 64, 16, 16}, 1},
                                       {{false, 32, 16, 16}, 1}}) {
    const bool is_lean = work.is_light && work.aligned;
    if (work.dtype == DType::kFloat32 && config.step_rows > 16) continue;
    if (config.slab_rows > kFragmentRows && !is_lean) continue;
    const int blocks = blocks_that_fit(work, config, profile);
    if (is_lean && fewest_blocks > 2) config.resident_blocks = blocks;
    if (blocks >= fewest_blocks) return config;
  }
  return {false, 16, 16, 16};
}

bool is_among(int value, std::initializer_list<int> choices) {
  return std::ranges::count(choices, value) > 0;
}

void check_warpgroups(const PassWork& work, const PassConfig& config,
                      const DeviceProfile& profile) {
  require(can_use_warpgroups(work, profile),
          "warpgroups do not suit this type, alignment or device");
  require(work.is_wide() ? config.tile_rows == 64 : is_among(config.tile_rows, {128, 192}),
          "with warpgroups, tile_rows must be 128 or 192, or 64 for the keys of wide heads");
  require(is_among(config.step_rows, {64, 80, 96, 128}) && config.slab_rows == kGroupRows,
          "with warpgroups, step_rows must be 64, 80, 96 or 128, and slab_rows 64");
  require(is_among(config.job_stages, {1, 2}) && is_among(config.term_stages, {1, 2}) &&
              config.stages >= 0 && config.stages <= 8,
          "job_stages and term_stages must be 1 or 2, and stages at most 8");
  require(!work.is_fused || (config.tile_rows == kFusedTileRows &&
                             config.step_rows == fused_step_rows(work.head_size, work.value_size)),
          "the fused pass has no choice of tile_rows or step_rows");
}

void check_warps(const PassWork& work, const PassConfig& config) {
  require(is_among(config.tile_rows, {16, 32, 64, 128}) &&
              is_among(config.step_rows, {16, 32, 64, 128}),
          "tile_rows and step_rows must be 16, 32, 64 or 128");
  require(config.slab_rows == 16 ||
              (config.slab_rows == 32 && config.tile_rows >= 32 && work.dtype != DType::kFloat32),
          "slab_rows must be 16, or 32 for a 16-bit tile of as many");
  require(
      !work.keys_resident || config.step_rows <= config.tile_rows / config.slab_rows * kWarpSize,
      "step_rows must be at most the number of threads");
  require(config.job_stages == 1 && config.stages == 0, "only warpgroups have a choice of stages");
  require(config.resident_blocks >= 1 && config.resident_blocks <= kMaxResident,
          "resident_blocks must be from 1 to 4");
}

void name_template(KernelSpec& kernel, const PassWork& work, const PassConfig& config) {
  const auto [header, instance] =
      !config.warpgroups
          ? std::pair("portable_passes", work.is_forward ? "PortableForward" : "PortableBackward")
      : work.is_forward ? std::pair("warpgroup_forward", "WarpgroupForward")
      : work.is_fused   ? std::pair("fused_backward", "FusedBackward")
                        : std::pair("warpgroup_backward", "WarpgroupBackward");
  kernel.header = std::string("ops/jagged_attention/") + header + ".cuh";
  kernel.instance = instance;
}

}  // namespace

bool can_use_warpgroups(const PassWork& work, const DeviceProfile& profile) {
  return profile.has_warpgroups() && work.dtype != DType::kFloat32 && work.aligned;
}

// A term of dQ is two halves of 64 x 64, and the scores must fit in the registers beside dK and dV.
int fused_step_rows(int head_size, int value_size) {
  if (head_size == 64) return value_size == 64 ? 128 : 0;
  return head_size <= 128 && value_size <= 128 ? 64 : 0;
}

PassConfig PassConfig::heuristic(const PassWork& work, bool warpgroups,
                                 const DeviceProfile& profile) {
  return warpgroups ? for_warpgroups(work, profile) : for_warps(work, profile);
}

TuningSpace PassConfig::space(const PassWork& work, const std::string& prefix) const {
  if (!warpgroups)
    return {{{prefix + "tile_rows", doublings(32, 128)},
             {prefix + "step_rows", doublings(16, 64)},
             {prefix + "slab_rows", {"16", "32"}}},
            {{prefix + "resident_blocks", {"1", "3", "4"}}}};
  Choices choices = {{prefix + "job_stages", {"1", "2"}}};
  if (work.is_fused) {
    choices[prefix + "term_stages"] = {"1", "2"};
  } else {
    if (!work.is_wide()) choices[prefix + "tile_rows"] = {"128", "192"};
    choices[prefix + "step_rows"] = {"64", "96", "128"};
  }
  return {choices};
}

Launch pass_launch(KernelSpec kernel, const PassWork& work, const PassConfig& config,
                   const DeviceProfile& profile) {
  config.warpgroups ? check_warpgroups(work, config, profile) : check_warps(work, config);
  const int stages = !config.warpgroups ? kPortableStages
                     : config.stages > 0
                         ? config.stages
                         : std::clamp(stages_that_fit(work, config, profile), 1, kMaxStages);
  require(fits(work, config, profile, stages),
          "the tiles do not fit in the registers and the shared memory");
  require(!work.is_fused || stages >= 2, "the fused pass needs two stages");
  name_template(kernel, work, config);
  kernel.argument_bytes = sizeof(device::AttentionArguments);
  kernel.threads =
      kWarpSize * (config.warpgroups ? (consumer_groups(config) + 1) * kGroupRows / kFragmentRows
                                     : config.tile_rows / config.slab_rows);
  if (!config.warpgroups) kernel.resident_blocks = config.resident_blocks;
  kernel.dynamic_shared_bytes = shared_bytes(work, config, stages);
  kernel.set_type("Element", work.dtype);
  kernel.set_number("kHeadSize", work.head_size);
  kernel.set_number("kValueSize", work.value_size);
  kernel.set_flag("kAligned", work.aligned);
  kernel.set_flag("kIsForward", work.is_forward);
  kernel.set_flag("kKeysResident", work.keys_resident);
  kernel.set_flag("kPacksHeads", false);
  kernel.set_flag("kIsFused", work.is_fused);
  kernel.set_number("kResidentOperands", work.resident_operands());
  kernel.set_flag("kGivesDv", work.gives_dv);
  kernel.set_number("kTileRows", config.tile_rows);
  kernel.set_number("kStepRows", config.step_rows);
  kernel.set_number("kSlabRows", config.slab_rows);
  kernel.set_number("kSectionRows", section_rows(work));
  kernel.set_number("kSharedBytes", kernel.dynamic_shared_bytes);
  if (config.warpgroups) {
    kernel.set_number("kJobStages", config.job_stages);
    kernel.set_number("kStages", stages);
    kernel.set_number("kTermStages", config.term_stages);
    kernel.set_number("kGroups", consumer_groups(config));
    kernel.set_number("kProducerRegisters", producer_registers(work, config));
  }

  // Overestimating the occupancy is harmless: a block that starts late finds no job left, and
  // exits.
  const int resident =
      config.warpgroups
          ? 1
          : std::min(profile.shared_bytes_per_block / kernel.dynamic_shared_bytes, kMaxResident);
  return {.kernel = std::move(kernel),
          .rows_per_group = config.tile_rows,
          .tiles = {.max_workers = profile.multiprocessors * resident,
                    .a_box_rows = config.warpgroups ? config.tile_rows : 0,
                    .b_box_rows = !config.warpgroups ? 0
                                  : work.paged       ? device::kBandRows
                                                     : config.step_rows}};
}

}  // namespace kiln::codegen
