#pragma once

#include <set>
#include <string>
#include <vector>

#include "codegen/any_problem.h"

namespace kiln::tuner {

struct Candidate {
  codegen::Settings config;  // Where it differs from the default.
  codegen::Plan plan;
};

// Turns the groups of a problem's space into plans, with no compiler.
class Candidates {
 public:
  Candidates(const codegen::AnyProblem& problem, const codegen::DeviceProfile& profile);

  const codegen::Plan& default_plan() const { return default_plan_; }

  // `base` with each combination of the group, but for those that the planner refuses and those
  // whose plan has been offered before.
  std::vector<Candidate> around(const codegen::Settings& base, const codegen::Choices& group);

 private:
  codegen::Settings shortened(codegen::Settings config, const codegen::Plan& plan) const;

  const codegen::AnyProblem& problem_;
  codegen::DeviceProfile profile_;
  codegen::Plan default_plan_;
  std::set<std::string> offered_;
};

}  // namespace kiln::tuner
