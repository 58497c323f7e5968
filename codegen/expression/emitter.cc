#include "codegen/expression/emitter.h"

#include <fmt/format.h>

#include <algorithm>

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
    const std::string source =
        narrow_.contains(id) ? fmt::format("narrowed({})", source_of(id)) : source_of(id);
    std::string line = fmt::format("const auto {} = {};", names.back(), source);
    (varies_[id] ? lines_ : invariant_lines_).push_back(std::move(line));
    emitted_[id] = true;
  }
  return fmt::format("{}", fmt::join(names, ", "));
}

std::string Emitter::source_of(Id id) {
  const Node& node = graph_[id];
  if (node.kind == Node::Kind::kConstant) {
    return node.type == Type::kFloat
               ? fmt::format("uniform(float_from_bits({:#x}U))", node.which)
               : fmt::format("uniform<{}>({})", source_type(node.type), node.which);
  }
  if (node.kind != Node::Kind::kCall) return leaf_(node, *this);
  const auto is_wide = [&](Id each) {
    return graph_[each].type == Type::kInt && !narrow_.contains(each);
  };
  const bool is_narrow = !is_wide(id) && std::ranges::none_of(node.operands, is_wide);
  std::vector<std::string> parameters;
  parameters.reserve(node.operands.size());
  for (char name = 'a'; const Id operand : node.operands) {
    const Type type = graph_[operand].type;
    parameters.push_back(
        fmt::format("{} {}", is_narrow && type == Type::kInt ? "i32" : source_type(type), name++));
  }
  return apply(node, fmt::format("{}", fmt::join(parameters, ", ")), names_of(node.operands));
}

}  // namespace kiln::codegen::expression
