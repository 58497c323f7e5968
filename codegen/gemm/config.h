// A GEMM's tile configuration: the choices, their limits and the kernel that follows from them.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

#include "codegen/device_profile.h"
#include "codegen/plan.h"
#include "templates/gemm/arguments.h"

namespace kiln::codegen {

// Tile M x N. In ping-pong ("turns") the two consumer warpgroups take alternate tiles; otherwise
// they cooperate on each. Only the portable tilings run on any GPU, and only the first of
// them, which is 128 x 128, takes fp32.
enum class Tiling : std::uint8_t {
  kPortable,
  kPortable256x128,
  k128x128,
  k128x192,
  k128x256,
  k256x128,
  k256x192,
  kPingPong128x128,
  kPingPong128x192,
  kPingPong192x128,
  kPingPong64x128,  // These two are only for few rows.
  kPingPong64x256
};

constexpr auto names_of(Tiling /*tag*/) {
  return std::to_array<std::string_view>(
      {"portable", "portable256x128", "128x128", "128x192", "128x256", "256x128", "256x192",
       "turns128x128", "turns128x192", "turns192x128", "turns64x128", "turns64x256"});
}

constexpr bool is_portable(Tiling tiling) { return tiling <= Tiling::kPortable256x128; }

// With so few rows, reading B bounds a GEMM's time, and a narrow tile shortens its last wave.
inline constexpr int kFewRows = 128;
constexpr Tiling narrow_tiling_for(int rows) {
  return rows <= 64 ? Tiling::kPingPong64x128 : Tiling::kPingPong128x128;
}

// Every tiling's N is at least kNarrowestTile, and divides kColumnGranule.
inline constexpr int kNarrowestTile = 128;
inline constexpr int kColumnGranule = 768;

struct GemmWork {
  DType dtype;
  bool a_transposed = false;
  bool b_transposed = false;
  bool splits = false;    // It may use split-K.
  bool few_rows = false;  // M fits in one tile, so reading B bounds the time.
  device::Masked masked = device::Masked::kNothing;
  bool scatters = false;         // The epilogue scatters rows by an index list.
  bool subtracts = false;        // It subtracts an outer product.
  bool may_start_early = false;  // A call may set GemmArguments::early_tiles.
};

struct GemmConfig {
  Tiling tiling = Tiling::kPortable;
  int cluster = 1;
  int band = 8;
  int pace = 8;
  int stages = 0;

  template <class Self, class Visit>
  static void fields(Self& self, Visit&& visit) {
    visit("tiling", self.tiling, "the size of a tile, and how warpgroups share it");
    visit("cluster", self.cluster,
          "blocks, one below the other, that share their columns' operand");
    visit("band", self.band, "rasterisation: clusters' tiles along M before the next along N");
    visit("pace", self.pace,
          "steps between the checkpoints that keep workers together; 0 for none");
    visit("stages", self.stages, "steps of the operands in shared memory; 0 for as many as fit");
  }

  // The M of a cluster's tiles together.
  int cluster_rows() const;

  // The alternatives for the tuner to try, with `prefix` before each name.
  TuningSpace space(const std::string& prefix) const;

  // This, or the nearest that the device and the type allow.
  GemmConfig within(const GemmWork& work, const DeviceProfile& profile) const;
};

// Whether cuBLAS should take a GEMM, if it is installed. A small one gains nothing from it.
bool prefers_blas(DType dtype, bool is_large, const DeviceProfile& profile);

// Adds the constants and resources of a device::Gemm to `kernel`. Throws if it cannot run.
Launch gemm_launch(KernelSpec kernel, const GemmWork& work, const GemmConfig& config,
                   const DeviceProfile& profile);

// The same for its epilogue alone, on a product that cuBLAS has left in memory.
Launch epilogue_launch(KernelSpec kernel);

// A GEMM with the storing epilogue. Its result has type `out`, or stays in fp32 partial sums if
// that is kNone.
KernelSpec stored_gemm(std::string entry_point, DType out, const GemmWork& work);

}  // namespace kiln::codegen
