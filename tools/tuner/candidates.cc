#include "tools/tuner/candidates.h"

#include <stdexcept>
#include <utility>

#include "runtime/tuning/entry.h"

namespace kiln::tuner {

Candidates::Candidates(const codegen::AnyProblem& problem, const codegen::DeviceProfile& profile)
    : problem_(problem),
      profile_(profile),
      default_plan_(problem.plan(profile, {})),
      offered_{runtime::version_of(default_plan_, profile)} {}

std::vector<Candidate> Candidates::around(const codegen::Settings& base,
                                          const codegen::Choices& group) {
  std::vector<Candidate> candidates;
  for (codegen::Settings& config : codegen::combinations_of(group)) {
    config.insert(base.begin(), base.end());
    try {
      codegen::Plan plan = problem_.plan(profile_, config);
      if (!offered_.insert(runtime::version_of(plan, profile_)).second) continue;
      config = shortened(std::move(config), plan);
      candidates.push_back({std::move(config), std::move(plan)});
    } catch (const std::invalid_argument&) {
      continue;
    }
  }
  return candidates;
}

// A planner may derive one choice from others, so a value that is the default's may still be
// needed.
codegen::Settings Candidates::shortened(codegen::Settings config, const codegen::Plan& plan) const {
  for (const codegen::Field& usual : default_plan_.config) {
    if (!config.contains(usual.name) || config[usual.name] != usual.text) continue;
    codegen::Settings shorter = config;
    shorter.erase(usual.name);
    if (codegen::join(problem_.plan(profile_, shorter).config) == codegen::join(plan.config))
      config = std::move(shorter);
  }
  return config;
}

}  // namespace kiln::tuner
