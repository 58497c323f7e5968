#include "codegen/expression/derivative.h"

#include <optional>
#include <vector>

#include "codegen/expression/parser.h"
#include "codegen/fields.h"

namespace kiln::codegen::expression {
namespace {

// Indexed by node. An absent one is 0.
using Derivatives = std::vector<std::optional<Id>>;

std::vector<bool> ancestors_of(const Graph& graph, Id value) {
  std::vector<bool> reached(value + 1);
  reached[value] = true;
  for (Id id = value; id >= 0; --id) {
    if (!reached[id]) continue;
    for (const Id operand : graph[id].operands) reached[operand] = true;
  }
  return reached;
}

std::optional<Id> chain_rule(Graph& graph, Id id, const Derivatives& known) {
  const Node node = graph[id];  // A copy, as the graph grows.
  const Id one = graph.constant(1.0F);
  std::optional<Id> total;
  for (std::size_t i = 0; i < node.operands.size(); ++i) {
    const std::optional<Id> inner = known[node.operands[i]];
    if (!inner) continue;
    require(node.kind == Node::Kind::kCall, "a derivative cannot pass through a reduction");
    const std::string_view rule = node.function().partials.at(i);
    if (rule.empty()) continue;
    const Id outer = graph.convert(expand(graph, {}, rule, node.operands, id), Type::kFloat);
    const Id term = *inner == one  ? outer
                    : outer == one ? *inner
                                   : graph.call("_chain", {*inner, outer});
    total = total ? graph.call("+", {*total, term}) : term;
  }
  return total;
}

}  // namespace

Id derivative(Graph& graph, Id value, Id variable) {
  const Node::Kind kind = graph[variable].kind;
  require((kind == Node::Kind::kSymbol || kind == Node::Kind::kRead) &&
              graph[variable].type == Type::kFloat,
          "a derivative must be by an operand that is a float");
  const std::vector<bool> matters = ancestors_of(graph, value);
  Derivatives known(value + 1);
  for (Id id = variable; id <= value; ++id) {
    if (!matters[id] || graph[id].type != Type::kFloat) continue;
    known[id] = id == variable ? graph.constant(1.0F) : chain_rule(graph, id, known);
  }
  return known[value] ? *known[value] : graph.constant(0.0F);
}

}  // namespace kiln::codegen::expression
