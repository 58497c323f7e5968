#include "runtime/ops/registry.h"

#include <vector>

namespace kiln::runtime {

const Operator& find_operator(std::string_view name) {
  std::vector<std::string> names;
  for (const Operator* op : all_operators()) {
    if (op->name() == name) return *op;
    names.emplace_back(op->name());
  }
  codegen::reject_unknown("operator", name, names);
}

}  // namespace kiln::runtime
