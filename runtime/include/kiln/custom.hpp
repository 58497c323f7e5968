// The C++ form of custom.h, which describes the arguments.
#ifndef KILN_CUSTOM_HPP_
#define KILN_CUSTOM_HPP_

#include <map>
#include <string>
#include <vector>

#include "kiln/custom.h"
#include "kiln/jagged_arguments.hpp"
#include "kiln/runtime.hpp"

namespace kiln {

struct CustomArgs {
  const char* op = nullptr;
  std::vector<jagged::Operand> inputs = {};
  std::vector<jagged::Operand> outputs = {};
};

inline void custom(Runtime& runtime, const CustomArgs& args, const Call& call = {}) {
  jagged::detail::OperandRoom inputs;
  jagged::detail::OperandRoom outputs;
  const kiln_custom_args given = {.struct_size = sizeof given,
                                  .op = args.op,
                                  .inputs = jagged::detail::listed(args.inputs, inputs),
                                  .outputs = jagged::detail::listed(args.outputs, outputs)};
  detail::enqueue(kiln_custom, runtime, given, call);
}

// Both return the operator's name.
inline std::string register_operator(Runtime& runtime, const std::string& folder) {
  const kiln_operator_source source = {sizeof source, folder.c_str(), nullptr, nullptr};
  const char* name = nullptr;
  detail::invoke(kiln_register_operator, runtime, source, &name);
  return name;
}

inline std::string register_operator(Runtime& runtime, const std::string& declaration,
                                     const std::map<std::string, std::string>& files) {
  std::vector<const char*> list;
  for (const auto& [path, text] : files) list.insert(list.end(), {path.c_str(), text.c_str()});
  list.push_back(nullptr);
  const kiln_operator_source source = {sizeof source, nullptr, declaration.c_str(), list.data()};
  const char* name = nullptr;
  detail::invoke(kiln_register_operator, runtime, source, &name);
  return name;
}

}  // namespace kiln

#endif  // KILN_CUSTOM_HPP_
