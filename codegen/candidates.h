// The plans that can serve a problem. Prewarming builds a few, and a call tries all in order, so
// the second list holds the first for every GPU of an architecture.
#pragma once

#include <vector>

#include "codegen/any_problem.h"

namespace kiln::codegen {

// The arguments of a plan, which is made only if it is needed.
struct Candidate {
  AnyProblem problem;
  DeviceProfile profile;
  Settings config;
  bool is_last_resort = false;

  Plan plan() const { return problem.plan(profile, config); }
};

// The best plan, the fallback, the fallback with no cluster, and any last resort. The second is
// there for speed, and because it adds in the order of the first, as batch invariance needs.
std::vector<Candidate> candidates_to_prewarm(const AnyProblem& problem,
                                             const DeviceProfile& profile, const Settings& config);

// Best first: each of `configs`, then the problem and its fallback with ever smaller clusters, and
// then any last resort. Each is planned for the device and then for the part that its
// architecture's name stands for.
std::vector<Candidate> candidates_to_serve(const AnyProblem& problem, const DeviceProfile& device,
                                           const std::vector<Settings>& configs);

}  // namespace kiln::codegen
