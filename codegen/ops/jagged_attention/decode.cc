#include "codegen/ops/jagged_attention/decode.h"

#include <fmt/format.h>

#include <utility>

#include "templates/ops/jagged_attention/arguments.h"

namespace kiln::codegen {
namespace {

using device::kBandRows;
using device::kWarpSize;

int line_bytes(const AttentionForm& form, int width) {
  return round_up(width * size_of(form.dtype), device::kLineBytes);
}

int key_bytes(const AttentionForm& form) {
  return line_bytes(form, form.head_size) + line_bytes(form, form.value_size);
}

int shared_bytes(const AttentionForm& form, const DecodeConfig& config) {
  return device::kDecodeRows * line_bytes(form, form.head_size) +
         config.stages * config.step_rows * key_bytes(form);
}

KernelSpec kernel_for(KernelSpec kernel, std::string_view file, const char* instance, int threads,
                      const DecodeConfig& config) {
  kernel.entry_point = fmt::format("kiln_attention_{}", file);
  kernel.header = fmt::format("ops/jagged_attention/{}.cuh", file);
  kernel.instance = instance;
  kernel.threads = threads;
  kernel.argument_bytes = sizeof(device::AttentionArguments);
  kernel.set_number("kStepRows", config.step_rows);
  return kernel;
}

}  // namespace

// Stages of about 8 KiB leave room for several warps on a multiprocessor.
DecodeConfig DecodeConfig::heuristic(const AttentionForm& form, const DeviceProfile& profile) {
  const bool is_narrow = form.dtype != DType::kFloat32 && key_bytes(form) <= 256;
  DecodeConfig config{.step_rows = is_narrow ? 2 * kBandRows : kBandRows, .stages = 3};
  if (2 * shared_bytes(form, config) > profile.shared_bytes_per_block) config.stages = 2;
  return config;
}

TuningSpace DecodeConfig::space() {
  return {{{"decode.step_rows", doublings(16, 64)}, {"decode.stages", {"2", "3", "4"}}},
          {{"decode.pieces", doublings(kMaxDecodePieces / 8, kMaxDecodePieces)}}};
}

std::vector<Launch> decode_launches(const KernelSpec& base, const AttentionForm& form,
                                    bool has_raw_scores, const DecodeConfig& config,
                                    const DeviceProfile& profile) {
  require(config.step_rows == 16 || config.step_rows == 32 || config.step_rows == 64,
          "the decode pass's step_rows must be 16, 32 or 64");
  require(config.stages >= 2 && config.stages <= 8 &&
              shared_bytes(form, config) <= profile.shared_bytes_per_block,
          "the decode pass needs 2 to 8 stages that fit in shared memory");
  require(config.pieces >= 1 && config.pieces <= kMaxDecodePieces, "pieces must be from 1 to 8192");

  KernelSpec schedule = kernel_for({}, "decode_schedule", "ScheduleDecode", 512, config);
  schedule.set_flag("kPaged", form.paged);

  KernelSpec decode = kernel_for(base, "decode", "Decode", kWarpSize, config);
  decode.dynamic_shared_bytes = shared_bytes(form, config);
  decode.set_number("kHeadSize", form.head_size);
  decode.set_flag("kAligned", form.aligned);
  decode.set_flag("kIsForward", true);
  decode.set_flag("kKeysResident", false);
  decode.set_flag("kPacksHeads", true);
  decode.set_number("kStages", config.stages);
  decode.set_number("kSharedBytes", decode.dynamic_shared_bytes);

  KernelSpec merge = kernel_for({}, "decode_merge", "MergeDecode", 8 * kWarpSize, config);
  merge.resident_blocks = 2;
  merge.set_flag("kPaged", form.paged);
  merge.set_flag("kRawScores", has_raw_scores);
  for (KernelSpec* kernel : {&decode, &merge}) {
    kernel->set_type("Element", form.dtype);
    kernel->set_number("kValueSize", form.value_size);
  }

  const auto launch = [&](AttentionRole role, KernelSpec& kernel) {
    return Launch{
        .kernel = std::move(kernel),
        .overlaps_previous = profile.overlaps_launches,
        .role = static_cast<int>(role),
        .tiles = {
            .max_workers = role == AttentionRole::kMergeDecode ? 2 * profile.multiprocessors : 0,
            .max_pieces = config.pieces}};
  };
  return {launch(AttentionRole::kScheduleDecode, schedule), launch(AttentionRole::kDecode, decode),
          launch(AttentionRole::kMergeDecode, merge)};
}

}  // namespace kiln::codegen
