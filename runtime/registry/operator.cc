#include "runtime/registry/operator.h"

#include <algorithm>

namespace kiln::runtime {

codegen::Plan plan_of_all(const std::vector<codegen::AnyProblem>& parts,
                          const codegen::DeviceProfile& profile, const codegen::Settings& config) {
  codegen::Plan all;
  for (const codegen::AnyProblem& part : parts) {
    const codegen::Plan plan = part.plan(profile, config);
    all.launches.insert(all.launches.end(), plan.launches.begin(), plan.launches.end());
    for (const codegen::Field& field : plan.config) {
      if (std::ranges::count(all.config, field.name, &codegen::Field::name) == 0)
        all.config.push_back(field);
    }
  }
  return all;
}

}  // namespace kiln::runtime
