#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace kiln::codegen {

inline constexpr int kOldestCapability = 80;

// What multiplies matrices, as KILN_GEMM says.
enum class GemmRoute : std::uint8_t { kAuto, kPortable, kCublas };

constexpr auto names_of(GemmRoute /*tag*/) {
  return std::to_array<std::string_view>({"auto", "portable", "cublas"});
}

// All that a plan may know about a device.
struct DeviceProfile {
  std::string arch;  // What is compiled for: "sm_90a", "host", or "sm_100" on an sm_103 too.
  int multiprocessors = 0;
  int shared_bytes_per_block = 0;
  int max_cluster = 1;
  bool overlaps_launches = false;     // A kernel can start before its predecessor ends.
  GemmRoute gemm = GemmRoute::kAuto;  // A runtime's choice, so it is not among the stored fields.

  auto operator<=>(const DeviceProfile&) const = default;

  DeviceProfile with(GemmRoute route) const {
    DeviceProfile routed = *this;
    routed.gemm = route;
    return routed;
  }

  // Whether plans may use wgmma, which the host has too.
  bool has_warpgroups() const {
    return (arch == "sm_90a" || arch == "host") && gemm != GemmRoute::kPortable;
  }

  template <class Self, class Visit>
  static void fields(Self& self, Visit&& visit) {
    visit("arch", self.arch, "architecture");
    visit("multiprocessors", self.multiprocessors, "number of multiprocessors");
    visit("shared_bytes_per_block", self.shared_bytes_per_block, "most shared memory in a block");
    visit("max_cluster", self.max_cluster, "most blocks in a cluster");
    visit("overlaps_launches", self.overlaps_launches, "programmatic dependent launch");
  }
};

// A kind of device. With no name, it stands for every one of its architecture.
struct DeviceModel {
  std::string name;
  DeviceProfile profile;
  int driver = 0;  // The CUDA version of its driver, such as 12040, if a profile gives it.
};

// For a profile from a file. Throws std::invalid_argument if no device could have its numbers.
void check_limits(const DeviceProfile& profile);

// 90 for "sm_90a", and 0 for what is no GPU architecture.
int capability_of(std::string_view arch);

// The profile of the best-known part whose cubins serve an architecture. Throws if there is none.
DeviceProfile profile_for_arch(std::string_view arch);

std::vector<std::string_view> known_archs();
bool is_known_arch(std::string_view arch);

// The profile of a GPU with the given compute capability, such as 90, and measured limits.
DeviceProfile profile_for_gpu(int capability, int multiprocessors, int shared_bytes_per_block);

}  // namespace kiln::codegen
