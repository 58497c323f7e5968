#include "runtime/ops/registry.h"

#include <vector>

namespace kiln::runtime {

std::vector<const Operator*> listed_operators() {
  std::vector<const Operator*> listed;
  for (const Operator* op : all_operators()) {
    if (!op->summary().empty()) listed.push_back(op);
  }
  for (const Operator* op : Catalog::of_environment().all()) listed.push_back(op);
  return listed;
}

const Operator& find_operator(std::string_view name, const codegen::Settings& fields,
                              const Catalog& catalog) {
  const Operator* found = nullptr;
  for (const Operator* op : all_operators()) {
    if (op->name() == name && (found == nullptr || op->claims(fields))) found = op;
  }
  return found != nullptr ? *found : catalog.at(name);
}

}  // namespace kiln::runtime
