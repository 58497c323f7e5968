#include "codegen/expression/bounds.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <optional>
#include <set>
#include <string_view>

namespace kiln::codegen::expression {
namespace {

struct Rule {
  std::string_view name;
  std::size_t arity;
  std::string_view source;
  int cost = 1;
  bool needs_bools = false;
};

// An addition costs 1. A compiler's time grows much faster than
// they do, so what lies past the budget gets the loosest bounds, which are never wrong.
constexpr int kBudget = 192;
constexpr int kProductCost = 12;
constexpr int kTriesPerLoop = 4;

constexpr auto kRules = std::to_array<Rule>({
    {"int", 1, "{0}"},
    {"bool", 1, "differs({0}, Range::of(0))"},
    {"+", 2, "plus({0}, {1})"},
    {"-", 2, "plus({0}, negated({1}))"},
    {"-", 1, "negated({0})"},
    {"*", 2, "times({0}, {1})", kProductCost},
    {"//", 2, "floored_quotient({0}, {1})", kProductCost},
    {"%", 2, "floored_remainder({0}, {1})", kProductCost},
    {"abs", 1, "magnitude({0})"},
    {"maximum", 2, "maximum({0}, {1})"},
    {"minimum", 2, "minimum({0}, {1})"},
    {"clamp", 3, "minimum(maximum({0}, {1}), {2})"},
    {"<", 2, "is_less({0}, {1})"},
    {">", 2, "is_less({1}, {0})"},
    {"<=", 2, "inverted(is_less({1}, {0}))"},
    {">=", 2, "inverted(is_less({0}, {1}))"},
    {"!=", 2, "differs({0}, {1})"},
    {"==", 2, "inverted(differs({0}, {1}))"},
    {"_and", 2, "minimum({0}, {1})"},
    {"_or", 2, "maximum({0}, {1})"},
    {"_select", 3, "selected({0}, {1}, {2})"},
    {"&", 2, "minimum({0}, {1})", 1, true},
    {"|", 2, "maximum({0}, {1})", 1, true},
    {"^", 2, "differs({0}, {1})", 1, true},
    {"~", 1, "inverted({0})", 1, true},
});

class Bounder {
 public:
  Bounder(const Graph& graph, std::span<const RangingSymbol> symbols, const Emitter::Leaf& leaf)
      : graph_(graph), symbols_(symbols), leaf_(leaf) {
    for (Id id = 0; id < graph.size(); ++id) ranging_.push_back(ranging_in(graph[id]));
  }

  std::vector<std::string> lines_for(Id value) && {
    const std::string name = name_of(value);
    lines_.push_back(fmt::format("return {};", name));
    return std::move(lines_);
  }

 private:
  // A bit for each of the symbols. Whether a read is wanted makes no difference to its value.
  unsigned ranging_in(const Node& node) const {
    unsigned bits = 0;
    for (std::size_t i = 0; i < symbols_.size(); ++i)
      bits |= node.kind == Node::Kind::kSymbol && node.which == symbols_[i].symbol ? 1U << i : 0;
    for (const Id operand :
         std::span(node.operands).subspan(node.kind == Node::Kind::kRead ? 1 : 0))
      bits |= ranging_[operand];
    return bits;
  }

  const Rule* rule_for(const Node& node) const {
    const auto is_float = [&](Id id) { return graph_[id].type == Type::kFloat; };
    if (node.kind != Node::Kind::kCall || std::ranges::any_of(node.operands, is_float))
      return nullptr;
    const auto* const found = std::ranges::find_if(kRules, [&](const Rule& rule) {
      return rule.name == node.function().name && rule.arity == node.operands.size() &&
             (!rule.needs_bools || node.type == Type::kBool);
    });
    return found != kRules.end() ? found : nullptr;
  }

  bool affords(int cost) {
    if (cost > budget_) return false;
    budget_ -= cost;
    return true;
  }

  // A function of `context`, of which the compiler makes so many copies.
  std::optional<std::string> function_for(Id id, int copies) {
    Emitter emitter(graph_, std::vector(graph_.size(), true), leaf_);
    const std::string name = emitter.names_of({&id, 1});
    if (!affords(copies * static_cast<int>(emitter.lines().size()))) return std::nullopt;
    return fmt::format("[](const auto& context) {{ {} return {}; }}",
                       fmt::join(emitter.lines(), " "), name);
  }

  // Nothing, if no bounds are known or they would cost too much.
  std::optional<std::string> source_of(Id id) {
    const Node& node = graph_[id];
    if (ranging_[id] == 0) {
      const auto function = function_for(id, 1);
      return function ? fmt::format("context.range_of({})", *function) : function;
    }
    if (const Rule* rule = rule_for(node)) {
      if (!affords(rule->cost)) return std::nullopt;
      std::array<std::string, 3> names;
      for (std::size_t i = 0; i < node.operands.size(); ++i)
        names.at(i) = name_of(node.operands[i]);
      return fmt::format(fmt::runtime(rule->source), names[0], names[1], names[2]);
    }
    if (!std::has_single_bit(ranging_[id])) return std::nullopt;
    const RangingSymbol& symbol = symbols_[std::countr_zero(ranging_[id])];
    if (node.kind == Node::Kind::kSymbol) return symbol.range;
    const auto function = function_for(id, kTriesPerLoop);
    return function ? fmt::format("{}({}, {})", symbol.try_each, symbol.range, *function)
                    : function;
  }

  std::string name_of(Id id) {
    if (emitted_.insert(id).second) {
      const std::string source = source_of(id).value_or(
          graph_[id].type == Type::kBool ? "Range::any_bool()" : "Range::any_integer()");
      lines_.push_back(fmt::format("const Range r{} = {};", id, source));
    }
    return fmt::format("r{}", id);
  }

  const Graph& graph_;
  std::span<const RangingSymbol> symbols_;
  const Emitter::Leaf& leaf_;
  std::vector<unsigned> ranging_;
  int budget_ = kBudget;
  std::set<Id> emitted_;
  std::vector<std::string> lines_;
};

}  // namespace

std::vector<std::string> bounding_lines(const Graph& graph, Id value,
                                        std::span<const RangingSymbol> symbols,
                                        const Emitter::Leaf& leaf) {
  return Bounder(graph, symbols, leaf).lines_for(value);
}

}  // namespace kiln::codegen::expression
