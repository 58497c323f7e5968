#include <array>

#include "runtime/registry/operator.h"

namespace kiln::runtime {

const Operator& cross_entropy_operator();
const Operator& linear_cross_entropy_operator();
const Operator& scale_operator();

std::span<const Operator* const> all_operators() {
  static const std::array operators = {&cross_entropy_operator(), &linear_cross_entropy_operator(),
                                       &scale_operator()};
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
