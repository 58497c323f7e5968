#include <vector>

#include "runtime/registry/operator.h"

namespace kiln::runtime {

const Operator& cross_entropy_operator();
const Operator& linear_cross_entropy_operator();
const Operator& scale_operator();
std::span<const Operator* const> jagged_operators();

std::span<const Operator* const> all_operators() {
  static const std::vector operators = [] {
    std::vector all = {&cross_entropy_operator(), &linear_cross_entropy_operator(),
                       &scale_operator()};
    all.insert(all.end(), jagged_operators().begin(), jagged_operators().end());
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
