#include "codegen/device_profile.h"

#include <fmt/format.h>

#include <array>
#include <bit>
#include <charconv>
#include <memory>
#include <stdexcept>

#include "codegen/fields.h"

namespace kiln::codegen {
namespace {

struct Part {
  std::string_view arch;
  int capability;
  int multiprocessors;
  int shared_kib;
  bool is_tegra = false;  // It shares no cubins with other architectures.
};

constexpr std::array kParts = {
    Part{"sm_80", 80, 108, 163},         // A100
    Part{"sm_86", 86, 84, 99},           // A40
    Part{"sm_87", 87, 16, 163, true},    // Jetson AGX Orin
    Part{"sm_89", 89, 142, 99},          // L40S
    Part{"sm_90a", 90, 132, 227},        // H100 SXM
    Part{"sm_100", 100, 148, 227},       // B200
    Part{"sm_110", 110, 20, 227, true},  // Jetson AGX Thor
    Part{"sm_120", 120, 170, 99},        // RTX 5090
};

constexpr int kThorInCuda12 = 101;
constexpr std::string_view kHost = "host";

// A cubin also runs on the later minor versions of its architecture, unless its name ends in "a".
const Part* part_serving(int capability) {
  const Part* found = nullptr;
  for (const Part& part : kParts) {
    if (part.capability == capability) return &part;
    if (part.capability / 10 == capability / 10 && part.capability < capability && !part.is_tegra &&
        !part.arch.ends_with('a') && capability != kThorInCuda12) {
      found = &part;
    }
  }
  return found;
}

const Part* find_part(std::string_view arch) { return part_serving(capability_of(arch)); }

}  // namespace

int capability_of(std::string_view arch) {
  constexpr std::string_view kPrefix = "sm_";
  if (!arch.starts_with(kPrefix)) return 0;
  arch.remove_prefix(kPrefix.size());
  if (arch.ends_with('a') || arch.ends_with('f')) arch.remove_suffix(1);
  int capability = 0;
  const char* const end = std::to_address(arch.end());
  return std::from_chars(std::to_address(arch.begin()), end, capability).ptr == end ? capability
                                                                                    : 0;
}

void check_limits(const DeviceProfile& profile) {
  const auto require = [](const char* name, int value, bool holds, const char* rule) {
    if (!holds) reject_value(name, std::to_string(value), rule);
  };
  require("multiprocessors", profile.multiprocessors,
          profile.multiprocessors >= 1 && profile.multiprocessors <= 4096, "from 1 to 4096");
  require("shared_bytes_per_block", profile.shared_bytes_per_block,
          profile.shared_bytes_per_block >= 48 * 1024, "at least 49152");
  require("max_cluster", profile.max_cluster,
          profile.max_cluster <= 64 && profile.max_cluster >= 1 &&
              std::has_single_bit(static_cast<unsigned>(profile.max_cluster)),
          "a power of two up to 64");
}

DeviceProfile profile_for_gpu(int capability, int multiprocessors, int shared_bytes_per_block) {
  // 8 is the portable limit; the data-centre parts allow more.
  const int max_cluster = capability < 90 ? 1 : capability < 110 ? 16 : 8;
  const Part* const part = part_serving(capability);
  return {.arch = part != nullptr ? std::string(part->arch) : fmt::format("sm_{}", capability),
          .multiprocessors = multiprocessors,
          .shared_bytes_per_block = shared_bytes_per_block,
          .max_cluster = max_cluster,
          .overlaps_launches = capability >= 90};
}

DeviceProfile profile_for_arch(std::string_view arch) {
  if (arch == kHost) {
    // The host plans as an H100 does, so that the code it tests is the tuned code.
    DeviceProfile profile = profile_for_arch("sm_90a");
    profile.arch = kHost;
    return profile;
  }
  if (const Part* part = find_part(arch)) {
    return profile_for_gpu(part->capability, part->multiprocessors, part->shared_kib * 1024);
  }
  throw std::invalid_argument(fmt::format(
      "unknown architecture '{}'; choose from {}, or a later minor version such as sm_103", arch,
      fmt::join(known_archs(), ", ")));
}

std::vector<std::string_view> known_archs() {
  std::vector<std::string_view> archs;
  archs.reserve(kParts.size() + 1);
  for (const Part& part : kParts) archs.push_back(part.arch);
  archs.push_back(kHost);
  return archs;
}

bool is_known_arch(std::string_view arch) { return arch == kHost || find_part(arch) != nullptr; }

}  // namespace kiln::codegen
