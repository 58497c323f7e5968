// How a matrix product is tiled: the choices, their limits and the kernel that follows from them.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

#include "codegen/device_profile.h"
#include "codegen/plan.h"
#include "templates/gemm/arguments.h"

namespace kiln::codegen {

// Rows by columns. With "turns" the two warpgroups take whole tiles in turn; otherwise they share
// each. Only the portable one runs on any GPU, or takes fp32.
enum class Tiling : std::uint8_t {
  kPortable,
  k128x128,
  k128x192,
  k128x256,
  k256x128,
  k256x192,
  kPingPong128x128,
  kPingPong128x192,
  kPingPong192x128
};

constexpr auto names_of(Tiling /*tag*/) {
  return std::to_array<std::string_view>({"portable", "128x128", "128x192", "128x256", "256x128",
                                          "256x192", "turns128x128", "turns128x192",
                                          "turns192x128"});
}

// Every tiling's columns are at least the first, and divide the second.
inline constexpr int kNarrowestTile = 128;
inline constexpr int kColumnGranule = 768;

struct GemmWork {
  DType dtype;
  bool a_transposed = false;
  bool b_transposed = false;
  bool splits = false;    // It may be split along its depth.
  bool few_rows = false;  // They fit in one tile, so the time goes in reading B.
  device::Masked masked = device::Masked::kNothing;
  bool scatters = false;  // The rows of a stored result go where a list says.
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
    visit("band", self.band, "clusters' tiles down the rows before the next columns");
    visit("pace", self.pace,
          "steps between the checkpoints that keep workers together; 0 for none");
    visit("stages", self.stages, "steps of the operands in shared memory; 0 for as many as fit");
  }

  // Those of a cluster's tiles together.
  int cluster_rows() const;

  // The alternatives to this, with `prefix` before each name.
  TuningSpace space(const std::string& prefix) const;

  // This, or the nearest that the device and the type allow.
  GemmConfig within(const GemmWork& work, const DeviceProfile& profile) const;
};

// Completes a kernel that is a Product with its constants and resources. Throws if it cannot run.
Launch gemm_launch(KernelSpec kernel, const GemmWork& work, const GemmConfig& config,
                   const DeviceProfile& profile);

// The plain product, whose results are of type `out`, or stay in fp32 sums if that is none.
Launch stored_gemm_launch(std::string entry_point, DType out, const GemmWork& work,
                          const GemmConfig& config, const DeviceProfile& profile);

}  // namespace kiln::codegen
