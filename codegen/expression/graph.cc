#include "codegen/expression/graph.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <span>
#include <stdexcept>
#include <utility>

#include "codegen/fields.h"

namespace kiln::codegen::expression {
namespace {

std::int64_t number_of(std::string_view name, int arity) {
  const auto found = std::ranges::find_if(functions(), [&](const Function& function) {
    return function.name == name && function.arity == arity;
  });
  if (found == functions().end()) throw std::logic_error(fmt::format("no function {}", name));
  return found - functions().begin();
}

}  // namespace

Id Graph::add(Node node) {
  if (const auto found = ids_.find(node); found != ids_.end()) return found->second;
  if (size() == kMaxNodes)
    throw std::invalid_argument(fmt::format("it has more than {} operations", kMaxNodes));
  const bool reduces = node.kind == Node::Kind::kReduction;
  const bool follows =
      std::ranges::any_of(node.operands, [&](Id id) -> bool { return follows_reduction_[id]; });
  require(!(reduces && follows), "a reduction cannot take the result of another");
  follows_reduction_.push_back(reduces || follows);
  ids_[node] = size();
  nodes_.push_back(std::move(node));
  return size() - 1;
}

Id Graph::constant(float value) {
  return add({Node::Kind::kConstant, Type::kFloat, std::bit_cast<std::uint32_t>(value)});
}

Id Graph::convert(Id value, Type type) {
  const Node& node = nodes_[value];
  if (node.type == type) return value;
  if (node.kind == Node::Kind::kConstant && type == Type::kFloat)
    return constant(static_cast<float>(node.which));
  constexpr std::array kCasts = {"bool", "int", "float"};
  return add({Node::Kind::kCall, type, number_of(kCasts[static_cast<int>(type)], 1), {value}});
}

std::vector<bool> Graph::spread(const std::function<bool(const Node&)>& varies) const {
  std::vector<bool> all;
  for (const Node& node : nodes_) {
    const bool inherits =
        std::ranges::any_of(node.operands, [&](Id id) -> bool { return all[id]; });
    all.push_back(varies(node) || (inherits && node.kind != Node::Kind::kReduction));
  }
  return all;
}

Id Graph::call(std::string_view name, std::vector<Id> operands) {
  const std::int64_t number = number_of(name, static_cast<int>(operands.size()));
  const Function& function = functions()[number];
  const Typing& typing = function.typing;
  if (typing.passes_integers && nodes_[operands[0]].type != Type::kFloat) return operands[0];
  const std::span promoted = std::span(operands).subspan(typing.spares_first ? 1 : 0);
  Type common = typing.lowest;
  for (const Id operand : promoted) common = std::max(common, nodes_[operand].type);
  if (typing.highest == Type::kBool) common = Type::kBool;
  if (common > typing.highest) {
    throw std::invalid_argument(
        fmt::format("{} takes no floats", name.starts_with('_') ? "a seed or an offset" : name));
  }
  for (Id& operand : promoted) operand = convert(operand, common);
  return add({function.reducer.empty() ? Node::Kind::kCall : Node::Kind::kReduction,
              typing.result.value_or(common), number, std::move(operands)});
}

}  // namespace kiln::codegen::expression
