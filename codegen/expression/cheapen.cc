#include "codegen/expression/cheapen.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "codegen/expression/parser.h"

namespace kiln::codegen::expression {
namespace {

bool lies_in(const Interval& inner, const Interval& outer) {
  return inner.low >= outer.low && inner.high <= outer.high;
}

// Whether its value can jump, or turn to NaN, when an operand changes a little.
bool is_sensitive(const Node& node) {
  constexpr auto kStepped =
      std::to_array<std::string_view>({"floor", "ceil", "trunc", "round", "//", "%", "fmod", "fp16",
                                       "bf16", "mantissa", "exponent", "copysign", "nextafter"});
  constexpr auto kPartial = std::to_array<std::string_view>(
      {"sqrt", "**", "log", "log2", "log10", "log1p", "asin", "acos", "acosh", "atanh"});
  if (node.type != Type::kFloat) return true;
  const std::string_view name = node.kind == Node::Kind::kCall ? node.function().name : "";
  return std::ranges::count(kStepped, name) + std::ranges::count(kPartial, name) > 0;
}

// `a` and `b` are the last two operands, or both the only one.
Interval interval_of_call(const Function& function, const Interval& a, const Interval& b) {
  const std::string_view name = function.name;
  if (name == "+") return {a.low + b.low, a.high + b.high};
  if (name == "-" && function.arity == 1) return {-a.high, -a.low};
  if (name == "-") return {a.low - b.high, a.high - b.low};
  if (name == "*") {
    const auto [low, high] =
        std::minmax({a.low * b.low, a.low * b.high, a.high * b.low, a.high * b.high});
    return {low, high};
  }
  if (name == "abs") return {0, std::max(-a.low, a.high)};
  if (name == "//" && b.low >= 1) return {std::min(a.low, 0.0), std::max(a.high, 0.0)};
  if (name == "%" && b.low >= 1) return {0, b.high};
  if (name == "maximum" || name == "minimum" || name == "clamp" || name == "_select" ||
      name == "int")
    return {std::min(a.low, b.low), std::max(a.high, b.high)};
  return Interval::of_int64();
}

}  // namespace

Interval Cheapener::interval_of(const Node& node) const {
  if (node.type != Type::kInt)
    return node.type == Type::kBool ? Interval{0, 1} : Interval::of_int64();
  if (node.kind == Node::Kind::kConstant)
    return {static_cast<double>(node.which), static_cast<double>(node.which)};
  if (node.kind != Node::Kind::kCall) return leaf_interval_(node);
  const Id first = node.operands[node.operands.size() == 3 ? 1 : 0];
  const Interval interval =
      interval_of_call(node.function(), intervals_.at(first), intervals_.at(node.operands.back()));
  // Well short of where it might wrap, and of where doubles lose count.
  return lies_in(interval, {-0x1p52, 0x1p52}) ? interval : Interval::of_int64();
}

Id Cheapener::cheaper(const Node& node, const std::vector<Id>& operands, bool approximates) {
  const std::string_view name = node.kind == Node::Kind::kCall ? node.function().name : "";
  if (approximates) {
    if (name == "tanh") return graph_.call("_fast_tanh", operands);
    if (name == "exp") return graph_.call("_fast_exp", operands);
    if (name == "sigmoid")
      return expand(graph_, {}, "_fast_reciprocal(1 + _fast_exp(-a))", operands);
    if (name == "/" && graph_[operands[1]].kind == Node::Kind::kConstant) {
      const float divisor =
          std::bit_cast<float>(static_cast<std::uint32_t>(graph_[operands[1]].which));
      return graph_.call("*", {operands[0], graph_.constant(1 / divisor)});
    }
    if (name == "/") return expand(graph_, {}, "a * _fast_reciprocal(b)", operands);
  }
  return graph_.add({node.kind, node.type, node.which, operands});
}

Id Cheapener::rewritten(Id value, bool approximates) {
  if (const auto found = done_.find({value, approximates}); found != done_.end())
    return found->second;
  const Node node = graph_[value];  // A copy, as the graph grows.
  std::vector<Id> operands = node.operands;
  for (Id& operand : operands) operand = rewritten(operand, approximates && !is_sensitive(node));
  const Interval interval = intervals_[value] = interval_of(node);
  const Id result = cheaper(node, operands, approximates);
  if (node.type == Type::kInt && lies_in(interval, Interval::of_int32())) narrow_.insert(result);
  return done_[{value, approximates}] = result;
}

}  // namespace kiln::codegen::expression
