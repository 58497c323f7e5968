#include <algorithm>
#include <vector>

#include "runtime/registry/operator.h"

namespace kiln::runtime {

const Operator& cross_entropy_operator();
const Operator& linear_cross_entropy_operator();
const Operator& scale_operator();
std::span<const Operator* const> jagged_operators();
const Operator& matmul_operator();
const Operator& linear_operator();
const Operator& attention_operator();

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

std::span<const Operator* const> all_operators() {
  static const std::vector operators = [] {
    std::vector all = {&cross_entropy_operator(), &linear_cross_entropy_operator(),
                       &scale_operator()};
    all.insert(all.end(), jagged_operators().begin(), jagged_operators().end());
    all.insert(all.end(), {&matmul_operator(), &linear_operator(), &attention_operator()});
    return all;
  }();
  return operators;
}

const Operator& find_operator(std::string_view name) {
  std::vector<std::string> names;
  for (const Operator* op : all_operators()) {
    if (op->name() == name) return *op;
    names.emplace_back(op->name());
  }
  codegen::reject_unknown("operator", name, names);
}

}  // namespace kiln::runtime
