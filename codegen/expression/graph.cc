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

Id Graph::add_call(std::string_view name, Type type, std::vector<Id> operands) {
  const std::int64_t number = number_of(name, static_cast<int>(operands.size()));
  return add({Node::Kind::kCall, type, number, std::move(operands)});
}

Id Graph::cast(Id value, Type type) {
  const Node& node = nodes_[value];
  if (node.type == type) return value;
  if (node.kind == Node::Kind::kConstant && type == Type::kFloat)
    return constant(static_cast<float>(node.which));
  constexpr std::array kCasts = {"bool", "int", "float"};
  return add_call(kCasts[static_cast<int>(type)], type, {value});
}

Id Graph::convert(Id value, Type type) {
  const auto found = fractions_.find(value);
  if (found == fractions_.end()) return cast(value, type);
  const Fraction fraction = found->second;
  return add_call("_select", type,
                  {fraction.applies, cast(fraction.value, type), cast(value, type)});
}

// For a call on integers: the bool that says whether Python would work it out in floats.
std::optional<Id> Graph::needs_fraction(const Function& function, std::span<const Id> operands) {
  std::optional<Id> applies;
  const auto include = [&](Id condition) {
    applies = applies ? call("_or", {*applies, condition}) : condition;
  };
  for (const Id operand : operands) {
    if (fractions_.contains(operand)) include(fractions_.at(operand).applies);
  }
  if (function.name == "**" && nodes_[operands[1]].kind != Node::Kind::kConstant)
    include(add_call("<", Type::kBool, {operands[1], constant(std::int64_t{0})}));
  return applies;
}

Id Graph::call_with_fraction(const Node& exact, Id applies) {
  const Function& function = exact.function();
  require(function.reducer.empty(),
          "a reduction cannot take an integer power whose exponent may be negative; put it in "
          "int() or float()");
  std::vector<Id> floats = exact.operands;
  for (Id& operand : std::span(floats).subspan(function.typing.spares_first ? 1 : 0))
    operand = convert(operand, Type::kFloat);
  const Id inexact = call(function.name, std::move(floats));
  const Id whole = add(exact);
  if (function.typing.result) return add_call("_select", exact.type, {applies, inexact, whole});
  fractions_[whole] = {applies, inexact};
  return whole;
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
  if (typing.passes_integers && nodes_[operands[0]].type != Type::kFloat) {
    const auto found = fractions_.find(operands[0]);
    if (found == fractions_.end()) return operands[0];
    const Id rounded = cast(call(name, {found->second.value}), Type::kInt);
    return add_call("_select", Type::kInt, {found->second.applies, rounded, operands[0]});
  }
  const std::span promoted = std::span(operands).subspan(typing.spares_first ? 1 : 0);
  Type common = typing.lowest;
  for (const Id operand : promoted) common = std::max(common, nodes_[operand].type);
  if (typing.highest == Type::kBool) common = Type::kBool;
  if (common > typing.highest) {
    throw std::invalid_argument(
        fmt::format("{} takes no floats", name.starts_with('_') ? "a seed or an offset" : name));
  }
  const bool may_be_fraction = common == Type::kInt && typing.highest == Type::kFloat;
  for (Id& operand : promoted)
    operand = may_be_fraction ? cast(operand, common) : convert(operand, common);
  const std::optional<Id> applies =
      may_be_fraction ? needs_fraction(function, promoted) : std::nullopt;
  Node node = {function.reducer.empty() ? Node::Kind::kCall : Node::Kind::kReduction,
               typing.result.value_or(common), number, std::move(operands)};
  return applies ? call_with_fraction(node, *applies) : add(std::move(node));
}

}  // namespace kiln::codegen::expression
