#include "codegen/expression/emitter.h"

#include <fmt/format.h>

namespace kiln::codegen::expression {

std::string apply(const Node& node, std::string_view parameters, std::string_view arguments) {
  return fmt::format("each([]({}) -> {} {{ return {}; }}, {})", parameters, source_type(node.type),
                     node.function().source, arguments);
}

std::string Emitter::names_of(std::span<const Id> values) {
  std::vector<std::string> names;
  for (const Id id : values) {
    names.push_back(fmt::format("v{}", id));
    if (emitted_[id]) continue;
    std::string line = fmt::format("const auto {} = {};", names.back(), source_of(graph_[id]));
    (varies_[id] ? lines_ : invariant_lines_).push_back(std::move(line));
    emitted_[id] = true;
  }
  return fmt::format("{}", fmt::join(names, ", "));
}

std::string Emitter::source_of(const Node& node) {
  if (node.kind == Node::Kind::kConstant) {
    return node.type == Type::kFloat
               ? fmt::format("uniform(float_from_bits({:#x}U))", node.which)
               : fmt::format("uniform<{}>({})", source_type(node.type), node.which);
  }
  if (node.kind != Node::Kind::kCall) return leaf_(node, *this);
  std::vector<std::string> parameters;
  parameters.reserve(node.operands.size());
  for (char name = 'a'; const Id operand : node.operands)
    parameters.push_back(fmt::format("{} {}", source_type(graph_[operand].type), name++));
  return apply(node, fmt::format("{}", fmt::join(parameters, ", ")), names_of(node.operands));
}

}  // namespace kiln::codegen::expression
