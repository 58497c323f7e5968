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
  const auto of = [&](Id operand) {
    return graph_[operand].type == Type::kFloat ? Interval::of_int64() : intervals_.at(operand);
  };
  const Interval interval = interval_of_call(node.function(), of(first), of(node.operands.back()));
  // Well short of where it might wrap, and of where doubles lose count.
  return lies_in(interval, {-0x1p52, 0x1p52}) ? interval : Interval::of_int64();
}

int Cheapener::rate_of(Id value) {
  if (const auto found = rates_.find(value); found != rates_.end()) return found->second;
  const Node& node = graph_[value];
  int rate = leaf_rate_(node);
  for (const Id operand : node.operands) rate = std::max(rate, rate_of(operand));
  return rates_[value] = rate;
}

bool Cheapener::is_product(Id value) const {
  const Node& node = graph_[value];
  return node.kind == Node::Kind::kCall && node.type == Type::kFloat && node.function().name == "*";
}

// Only for the fastest terms. A slower one may be a mask of 0, and the others' product infinite.
Id Cheapener::multiply(Id a, Id b) {
  if (rate_of(a) < rate_of(b)) std::swap(a, b);
  if (rate_of(b) == 0 && is_product(a)) {
    const std::vector<Id> factors = graph_[a].operands;
    if (rate_of(factors[0]) > 1 && rate_of(factors[1]) == 0)
      return graph_.call("*", {factors[0], graph_.call("*", {factors[1], b})});
  }
  return graph_.call("*", {a, b});
}

// A product that changes less often is left whole, so that several sums can share it.
Id Cheapener::add(Id a, Id b) {
  if (!is_product(a) || (is_product(b) && rate_of(b) > rate_of(a))) std::swap(a, b);
  if (!is_product(a) || rate_of(a) < rate_of(b)) return graph_.call("+", {a, b});
  const std::vector<Id> factors = graph_[a].operands;
  return graph_.call("_fma", {factors[0], factors[1], b});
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
      return multiply(operands[0], graph_.constant(1 / divisor));
    }
    if (name == "/") return multiply(operands[0], graph_.call("_fast_reciprocal", {operands[1]}));
    if (node.type == Type::kFloat && operands.size() == 2) {
      if (name == "*") return multiply(operands[0], operands[1]);
      if (name == "+") return add(operands[0], operands[1]);
      if (name == "-") return add(operands[0], graph_.call("-", {operands[1]}));
    }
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
