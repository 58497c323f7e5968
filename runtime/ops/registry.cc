#include "runtime/ops/registry.h"

#include <vector>

namespace kiln::runtime {

const Operator& cross_entropy_operator();
const Operator& linear_cross_entropy_operator();
const Operator& scale_operator();
std::span<const Operator* const> jagged_operators();
const Operator& matmul_operator();
const Operator& linear_operator();
const Operator& attention_operator();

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
