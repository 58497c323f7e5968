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
                                             {256, 128},
                                             {128, 128},
                                             {128, 192},
                                             {128, 256},
                                             {256, 128},
                                             {256, 192},
                                             {128, 128, true},
                                             {128, 192, true},
                                             {192, 128, true},
                                             {64, 128, true},
                                             {64, 256, true}});
static_assert(kTiles.size() == names_of(Tiling{}).size());

constexpr int kLinesPerSquareBox = 64;

// Of B, for each block. All the blocks together fill about half of L2.
constexpr int kPrefetchedBytes = 192 * 1024;

// For mbarriers and tickets, and the padding that aligns the stages.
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

// Two blocks of the small tile share a multiprocessor if they fit, so that one's epilogue overlaps
// the other's main loop.
int portable_blocks(const Tile& tile) { return tile.rows == kNarrowestTile ? 2 : 1; }

void size_for_warps(KernelSpec& kernel, DType dtype, const Tile& tile, int stages, int stage_bytes,
                    const DeviceProfile& profile) {
  const int warps = tile.rows / (dtype == DType::kFloat32 ? 16 : 32);
  const int other_bytes = warps * device::kWarpBufferBytes + kBarrierBytes;
  const int room = profile.shared_bytes_per_block / portable_blocks(tile) - other_bytes;
  const int usual = std::clamp(room / stage_bytes, kFewestStages, 4);
  kernel.threads = warps * kWarpSize;
  set_stages(kernel, stages, usual, stage_bytes, other_bytes, profile);
}

}  // namespace

int GemmConfig::cluster_rows() const {
  return kTiles.at(static_cast<std::size_t>(tiling)).rows * cluster;
}

TuningSpace GemmConfig::space(const std::string& prefix) const {
  const auto tilings = names_of(tiling);
  const auto* const hoppers = tilings.begin() + static_cast<int>(Tiling::k128x128);
  if (is_portable(tiling)) {
    return {{{prefix + "tiling", {tilings.begin(), hoppers}}, {prefix + "stages", {"2", "3", "4"}}},
            {{prefix + "band", doublings(4, 32)}}};
  }
  return {{{prefix + "tiling", {hoppers, tilings.end()}}, {prefix + "cluster", doublings(1, 2)}},
          {{prefix + "band", doublings(4, 16)}, {prefix + "pace", {"0", "8", "32"}}},
          {{prefix + "stages", {"3", "4", "5"}}}};
}

GemmConfig GemmConfig::within(const GemmWork& work, const DeviceProfile& profile) const {
  if (has_warpgroups(work, profile))
    return {tiling, std::min(cluster, profile.max_cluster), band, pace, stages};
  // The small tile needs more from L2 than it can give, but the large one needs three stages.
  constexpr int kRoomForLargeTile = 161 * 1024;
  const bool is_large = work.dtype != DType::kFloat32 && !work.few_rows &&
                        profile.shared_bytes_per_block >= kRoomForLargeTile;
  return {is_large ? Tiling::kPortable256x128 : Tiling::kPortable, 1, is_large ? 8 : 16, 0};
}

bool prefers_blas(DType dtype, bool is_large, const DeviceProfile& profile) {
  return profile.gemm == GemmRoute::kCublas ||
         (profile.gemm == GemmRoute::kAuto && is_large && !has_warpgroups({dtype}, profile));
}

Launch gemm_launch(KernelSpec kernel, const GemmWork& work, const GemmConfig& config,
                   const DeviceProfile& profile) {
  const bool warpgroups = !is_portable(config.tiling);
  require(!warpgroups || has_warpgroups(work, profile),
          "only a portable tiling suits this type and device");
  require(work.dtype != DType::kFloat32 || config.tiling == Tiling::kPortable,
          "only the first portable tiling takes fp32");
  require(config.cluster == 1 || (warpgroups && config.cluster == 2 && profile.max_cluster >= 2),
          "a GEMM's cluster must be 1, or 2 with warpgroups");
  require(config.band >= 1 && config.band <= 1024, "band must be from 1 to 1024");
  require(config.pace >= 0, "pace must be at least 0");

  const Tile tile = kTiles.at(static_cast<std::size_t>(config.tiling));
  require(tile.rows >= 128 || work.few_rows, "a tile of 64 rows is only for few rows");
  const bool has_few_rows = warpgroups && work.few_rows && config.cluster == 1;
  const int stage_bytes = (tile.rows + tile.columns) * kLineBytes;
  warpgroups ? size_for_warpgroups(kernel, config.stages, stage_bytes, profile)
             : size_for_warps(kernel, work.dtype, tile, config.stages, stage_bytes, profile);
  kernel.cluster = config.cluster;
  kernel.set_flag("kFollowsBlas", false);
  kernel.set_flag("kWarpgroups", warpgroups);
  kernel.set_number("kTileRows", tile.rows);
  kernel.set_number("kTileColumns", tile.columns);
  kernel.set_flag("kPingPong", tile.is_ping_pong);
  kernel.set_number("kCluster", config.cluster);
  kernel.set_number("kBand", config.band);
  kernel.set_number("kPace", config.pace);
  kernel.set_flag("kFewRows", has_few_rows);
  kernel.set_flag("kMayStartEarly", warpgroups && work.may_start_early);
  kernel.set_number("kPrefetchedSteps",
                    has_few_rows ? kPrefetchedBytes / (tile.columns * kLineBytes) : 0);
  kernel.set_flag("kATransposed", work.a_transposed);
  kernel.set_flag("kBTransposed", work.b_transposed);
  kernel.set_flag("kSplits", work.splits);
  kernel.set_enum("kMasked", work.masked == device::Masked::kA        ? "Masked::kA"
                             : work.masked == device::Masked::kResult ? "Masked::kResult"
                                                                      : "Masked::kNothing");

  const int resident = warpgroups
                           ? 1
                           : std::min(portable_blocks(tile),
                                      profile.shared_bytes_per_block / kernel.dynamic_shared_bytes);
  TileShape tiles{.columns = tile.columns,
                  .max_workers = std::max(1, profile.multiprocessors * resident / config.cluster)};
  if (warpgroups) {
    tiles.a_box_rows = work.a_transposed ? kLinesPerSquareBox : tile.rows;
    tiles.b_box_rows = (work.b_transposed ? kLinesPerSquareBox : tile.columns) / config.cluster;
    tiles.trims_a = has_few_rows ? 1 : 0;
  }
  return {.kernel = std::move(kernel),
          .blocks_per_group = config.cluster,
          .rows_per_group = config.cluster_rows(),
          .tiles = tiles};
}

Launch epilogue_launch(KernelSpec kernel) {
  kernel.entry_point += "_epilogue";
  kernel.threads = 4 * kWarpSize;
  kernel.resident_blocks = 3;
  kernel.set_flag("kFollowsBlas", true);
  kernel.set_flag("kWarpgroups", false);
  kernel.set_number("kTileColumns", kNarrowestTile);
  return {.kernel = std::move(kernel),
          .rows_per_group = device::kDepthGranule,
          .tiles = {.columns = kNarrowestTile}};
}

KernelSpec stored_gemm(std::string entry_point, DType out, const GemmWork& work) {
  KernelSpec kernel{.entry_point = std::move(entry_point),
                    .header = "gemm/store.cuh",
                    .instance = "StoredGemm",
                    .argument_bytes = sizeof(device::GemmWith<device::StoreArguments>)};
  kernel.set_type("Element", work.dtype);
  kernel.set_type("Out", out);
  kernel.set_flag("kScatters", work.scatters);
  kernel.set_flag("kSubtracts", work.subtracts);
  kernel.set_flag("kFinishes", out != DType::kNone);
  return kernel;
}

}  // namespace kiln::codegen
