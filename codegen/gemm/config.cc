#include "codegen/gemm/config.h"

#include <algorithm>
#include <utility>

namespace kiln::codegen {
namespace {

using device::kLineBytes;
using device::kWarpSize;

struct Tile {
  int rows;
  int columns;
  bool is_ping_pong = false;
};

constexpr auto kTiles = std::to_array<Tile>({{128, 128},
                                             {128, 128},
                                             {128, 192},
                                             {128, 256},
                                             {256, 128},
                                             {256, 192},
                                             {128, 128, true},
                                             {128, 192, true},
                                             {192, 128, true}});
static_assert(kTiles.size() == names_of(Tiling{}).size());

constexpr int kLinesPerSquareBox = 64;

// Of B, for each block. All the blocks together fill about half of L2.
constexpr int kPrefetchedBytes = 192 * 1024;

// For mbarriers, and the padding that aligns the stages.
constexpr int kBarrierBytes = 1024;

bool has_warpgroups(const GemmWork& work, const DeviceProfile& profile) {
  return profile.has_warpgroups() && work.dtype != DType::kFloat32;
}

// One is multiplied while the next is filled.
constexpr int kFewestStages = 2;

// If `stages` is 0, it takes `usual`.
void set_stages(KernelSpec& kernel, int stages, int usual, int stage_bytes, int other_bytes,
                const DeviceProfile& profile) {
  const int most = (profile.shared_bytes_per_block - other_bytes) / stage_bytes;
  require(stages == 0 || (stages >= kFewestStages && stages <= most),
          "stages must be 0, or from 2 to as many as fit in shared memory");
  if (stages == 0) stages = usual;
  kernel.dynamic_shared_bytes = stages * stage_bytes + other_bytes;
  kernel.set_number("kStages", stages);
}

// Two consumer warpgroups and a producer.
void size_for_warpgroups(KernelSpec& kernel, int stages, int stage_bytes,
                         const DeviceProfile& profile) {
  constexpr int kOtherBytes = 8 * device::kWarpBufferBytes + kBarrierBytes;
  const int usual = (profile.shared_bytes_per_block - kOtherBytes) / stage_bytes;
  kernel.threads = 12 * kWarpSize;
  set_stages(kernel, stages, usual, stage_bytes, kOtherBytes, profile);
}

// Two blocks to a multiprocessor if they fit, so that one's epilogue overlaps the other's main
// loop.
void size_for_warps(KernelSpec& kernel, DType dtype, int stages, int stage_bytes,
                    const DeviceProfile& profile) {
  const int warps = dtype == DType::kFloat32 ? 8 : 4;
  const int other_bytes = warps * device::kWarpBufferBytes;
  const int usual = std::clamp((profile.shared_bytes_per_block / 2 - other_bytes) / stage_bytes,
                               kFewestStages, 3);
  kernel.threads = warps * kWarpSize;
  set_stages(kernel, stages, usual, stage_bytes, other_bytes, profile);
}

}  // namespace

int GemmConfig::cluster_rows() const {
  return kTiles.at(static_cast<std::size_t>(tiling)).rows * cluster;
}

TuningSpace GemmConfig::space(const std::string& prefix) const {
  if (tiling == Tiling::kPortable)
    return {{{prefix + "band", doublings(4, 32)}}, {{prefix + "stages", {"2", "3", "4"}}}};
  const auto tilings = names_of(tiling);
  return {{{prefix + "tiling", std::vector<std::string>(tilings.begin() + 1, tilings.end())},
           {prefix + "cluster", doublings(1, 2)}},
          {{prefix + "band", doublings(4, 16)}, {prefix + "pace", {"0", "8", "32"}}},
          {{prefix + "stages", {"3", "4", "5"}}}};
}

GemmConfig GemmConfig::within(const GemmWork& work, const DeviceProfile& profile) const {
  if (!has_warpgroups(work, profile)) return {Tiling::kPortable, 1, 16, 0};
  return {tiling, std::min(cluster, profile.max_cluster), band, pace, stages};
}

Launch gemm_launch(KernelSpec kernel, const GemmWork& work, const GemmConfig& config,
                   const DeviceProfile& profile) {
  const bool warpgroups = config.tiling != Tiling::kPortable;
  require(!warpgroups || has_warpgroups(work, profile),
          "only the portable tiling suits this type and device");
  require(config.cluster == 1 || (warpgroups && config.cluster == 2 && profile.max_cluster >= 2),
          "a GEMM's cluster must be 1, or 2 with warpgroups");
  require(config.band >= 1 && config.band <= 1024, "band must be from 1 to 1024");
  require(config.pace >= 0, "pace must be at least 0");

  const Tile tile = kTiles.at(static_cast<std::size_t>(config.tiling));
  const int stage_bytes = (tile.rows + tile.columns) * kLineBytes;
  warpgroups ? size_for_warpgroups(kernel, config.stages, stage_bytes, profile)
             : size_for_warps(kernel, work.dtype, config.stages, stage_bytes, profile);
  kernel.cluster = config.cluster;
  kernel.set_flag("kWarpgroups", warpgroups);
  kernel.set_number("kTileRows", tile.rows);
  kernel.set_number("kTileColumns", tile.columns);
  kernel.set_flag("kPingPong", tile.is_ping_pong);
  kernel.set_number("kCluster", config.cluster);
  kernel.set_number("kBand", config.band);
  kernel.set_number("kPace", config.pace);
  kernel.set_number("kPrefetchedSteps", work.few_rows && config.cluster == 1
                                            ? kPrefetchedBytes / (tile.columns * kLineBytes)
                                            : 0);
  kernel.set_flag("kATransposed", work.a_transposed);
  kernel.set_flag("kBTransposed", work.b_transposed);
  kernel.set_flag("kSplits", work.splits);
  kernel.set_enum("kMasked", work.masked == device::Masked::kA        ? "Masked::kA"
                             : work.masked == device::Masked::kResult ? "Masked::kResult"
                                                                      : "Masked::kNothing");

  const int resident =
      warpgroups ? 1 : profile.shared_bytes_per_block / kernel.dynamic_shared_bytes;
  TileShape tiles{.columns = tile.columns,
                  .max_workers = std::max(1, profile.multiprocessors * resident / config.cluster)};
  if (warpgroups) {
    tiles.a_box_rows = work.a_transposed ? kLinesPerSquareBox : tile.rows;
    tiles.b_box_rows = (work.b_transposed ? kLinesPerSquareBox : tile.columns) / config.cluster;
  }
  return {.kernel = std::move(kernel),
          .blocks_per_group = config.cluster,
          .rows_per_group = config.cluster_rows(),
          .tiles = tiles};
}

Launch stored_gemm_launch(std::string entry_point, DType out, const GemmWork& work,
                          const GemmConfig& config, const DeviceProfile& profile) {
  KernelSpec kernel{.entry_point = std::move(entry_point),
                    .header = "gemm/store.cuh",
                    .instance = "StoredGemm",
                    .argument_bytes = sizeof(device::GemmWith<device::StoreArguments>)};
  kernel.set_type("Element", work.dtype);
  kernel.set_type("Out", out);
  kernel.set_flag("kScatters", work.scatters);
  kernel.set_flag("kFinishes", out != DType::kNone);
  return gemm_launch(std::move(kernel), work, config, profile);
}

}  // namespace kiln::codegen
