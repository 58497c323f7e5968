#include "codegen/candidates.h"

#include <utility>

namespace kiln::codegen {
namespace {

DeviceProfile with_max_cluster(DeviceProfile profile, int max_cluster) {
  profile.max_cluster = max_cluster;
  return profile;
}

// The profiles whose plans can run on `device`.
std::vector<DeviceProfile> profiles_for(const DeviceProfile& device) {
  if (!is_known_arch(device.arch)) return {device};
  DeviceProfile usual =
      with_max_cluster(profile_for_arch(device.arch).with(device.gemm), device.max_cluster);
  if (usual.shared_bytes_per_block > device.shared_bytes_per_block || usual == device) {
    return {device};
  }
  return {device, std::move(usual)};
}

}  // namespace

std::vector<Candidate> candidates_to_prewarm(const AnyProblem& problem,
                                             const DeviceProfile& profile, const Settings& config) {
  std::vector<Candidate> candidates = {{problem, profile, config},
                                       {problem.fallback(), profile, {}},
                                       {problem.fallback(), with_max_cluster(profile, 1), {}}};
  if (const auto last = problem.last_resort()) candidates.push_back({*last, profile, {}, true});
  return candidates;
}

std::vector<Candidate> candidates_to_serve(const AnyProblem& problem, const DeviceProfile& device,
                                           const std::vector<Settings>& configs) {
  const std::vector<DeviceProfile> profiles = profiles_for(device);
  std::vector<Candidate> candidates;
  for (const Settings& config : configs) {
    for (const DeviceProfile& profile : profiles) candidates.push_back({problem, profile, config});
  }
  for (const AnyProblem& posed : {problem, problem.fallback()}) {
    for (int cluster = device.max_cluster; cluster >= 1; cluster /= 2) {
      for (const DeviceProfile& profile : profiles) {
        candidates.push_back({posed, with_max_cluster(profile, cluster), {}});
      }
    }
  }
  if (const auto last = problem.last_resort()) {
    for (const DeviceProfile& profile : profiles) candidates.push_back({*last, profile, {}, true});
  }
  return candidates;
}

}  // namespace kiln::codegen
