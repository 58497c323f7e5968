#include "codegen/ops/jagged_attention/modifiers.h"

#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <stdexcept>
#include <utility>

#include "codegen/expression/bounds.h"
#include "codegen/expression/cheapen.h"
#include "codegen/expression/derivative.h"
#include "codegen/fields.h"
#include "templates/ops/jagged_attention/arguments.h"

namespace kiln::codegen {
namespace {

using expression::Emitter;
using expression::Graph;
using expression::Id;
using expression::Interval;
using expression::Node;
using expression::Program;
using expression::Symbol;
using expression::Type;

// The numbers of the symbols. The captures follow those of kScoreSymbols.
constexpr std::int64_t kQuery = 0;
constexpr std::int64_t kKey = 1;
constexpr std::int64_t kScore = kScoreSymbols.size() - 1;
constexpr std::int64_t kFirstCapture = kScoreSymbols.size();

// In a kernel, the score is the product of these two, so that the scale can join other factors.
constexpr std::int64_t kDotProduct = -1;
constexpr std::int64_t kScale = -2;

bool is_leaf(const Node& node) {
  return node.kind == Node::Kind::kSymbol || node.kind == Node::Kind::kRead;
}

bool is_score(const Node& node) { return is_leaf(node) && node.which == kScore; }

std::string_view score_symbol_in(const Node& node) {
  return is_leaf(node) && node.which < kFirstCapture ? kScoreSymbols.at(node.which) : "";
}

bool differs_by_score(const Node& node) {
  return is_score(node) || (is_leaf(node) && node.which <= kKey && node.which != kScale);
}

// Neighbouring scores share what depends on the positions alone.
int rate_of(const Node& node) {
  return !differs_by_score(node) ? 0 : node.which == kDotProduct ? 2 : 1;
}

// Whether any read's subscripts or condition depend on a node for which depends_on() holds.
bool has_read_by(const Graph& graph, bool (*depends_on)(const Node&)) {
  const std::vector<bool> varies = graph.spread(depends_on);
  for (Id id = 0; id < graph.size(); ++id) {
    if (varies[id] && graph[id].kind == Node::Kind::kRead) return true;
  }
  return false;
}

std::vector<Symbol> symbols_for(std::string_view score_mod, std::string_view mask_mod,
                                const std::vector<CaptureForm>& captures) {
  std::vector<Symbol> symbols;
  symbols.reserve(kScoreSymbols.size() + captures.size());
  for (const std::string_view name : kScoreSymbols)
    symbols.push_back({std::string(name), name == "score" ? Type::kFloat : Type::kInt});
  for (const CaptureForm& capture : captures) {
    const int subscripts = count_subscripts(score_mod, mask_mod, capture.name);
    require(subscripts <= device::kMaxSubscripts, "a capture may have at most 4 subscripts");
    symbols.push_back({capture.name, expression::type_of(capture.dtype), false, false, subscripts});
  }
  return symbols;
}

Program parsed(const char* name, std::string_view text, std::vector<Symbol> symbols, Type type) {
  symbols.push_back({"out", type, /*written=*/true});
  try {
    Program program = expression::parse(text, symbols);
    for (Id id = 0; id < program.graph.size(); ++id) {
      require(program.graph[id].kind != Node::Kind::kReduction, "it cannot have a reduction");
      require(type == Type::kFloat || !is_score(program.graph[id]), "it cannot read score");
    }
    return program;
  } catch (const std::invalid_argument& fault) {
    throw std::invalid_argument(fmt::format("{}: {}", name, fault.what()));
  }
}

std::string indented(const std::vector<std::string>& lines, std::size_t spaces) {
  return fmt::format("{}", fmt::join(lines, fmt::format("\n{:{}}", "", spaces)));
}

}  // namespace

// Emits the source of score_mod or mask_mod. It adds nodes, so it works on a copy of the graph.
class Modifiers::Writer {
 public:
  Writer(const Modifiers& owner, const Program& program)
      : captures_(owner.captures_),
        graph_(program.graph),
        value_(program.stores.front().value),
        cheapen_(
            graph_, owner.approximates_, [this](const Node& node) { return interval_of(node); },
            rate_of) {
    const auto symbol = [&](std::int64_t which) {
      return graph_.add({Node::Kind::kSymbol, Type::kFloat, which});
    };
    cheapen_.substitute(symbol(kScore), graph_.call("*", {symbol(kDotProduct), symbol(kScale)}));
    results_ = {cheapen_(value_)};
  }

  // Adds the derivative with respect to the score. Returns whether it is other than the constant 1.
  bool add_derivative(bool is_needed) {
    const Id score = graph_.add({Node::Kind::kSymbol, Type::kFloat, kScore});
    const Id one = graph_.constant(1.0F);
    results_.push_back(is_needed ? cheapen_(derivative(graph_, value_, score)) : one);
    return results_.back() != one;
  }

  void add_capture_gradients() {
    for (Id id = 0; id <= value_; ++id) {
      const Node node = graph_[id];
      if (!is_leaf(node) || node.which < kFirstCapture || !capture_of(node).has_gradient) continue;
      const Id partial = derivative(graph_, value_, id);
      if (partial == graph_.constant(0.0F)) continue;
      Gradient gradient = {node.which - kFirstCapture, {cheapen_(partial)}};
      for (std::size_t i = 1; i < node.operands.size(); ++i)
        gradient.operands.push_back(cheapen_(node.operands[i]));
      gradients_.push_back(std::move(gradient));
    }
  }

  // In the emitted apply(), for_each() calls its argument on each score of a block, and use() hands
  // that score's results to the kernel. What is invariant over the block is computed before the
  // loop.
  std::string apply_function() {
    const std::vector<bool> varies = graph_.spread(differs_by_score);
    Emitter emitter(graph_, varies, std::bind_front(&Writer::leaf, this), cheapen_.narrow());
    std::vector<std::string> items;
    items.reserve(results_.size());
    for (const Id& id : results_) items.push_back(emitter.names_of({&id, 1}) + "[0]");
    emitter.add_line(fmt::format(
        "{}use({});", gradients_.empty() ? "" : "const float upstream = ", fmt::join(items, ", ")));
    std::vector<std::string> before;
    std::vector<std::string> after;
    for (const auto& [capture, operands] : gradients_) {
      const std::string name = fmt::format("gradient{}", before.size());
      before.push_back(fmt::format("auto {} = context.template gradient<{}>();", name, capture));
      emitter.add_line(fmt::format("context.template add_to<{}>({}, upstream, {});", capture, name,
                                   emitter.names_of(operands)));
      after.push_back(name + ".finish();");
    }
    std::ranges::copy(emitter.invariant_lines(), std::back_inserter(before));
    return fmt::format(R"(static constexpr bool kReadsByScore = {};
    template <class Context, class ForEach>
    KILN_DEVICE static void apply(const Context& context, ForEach for_each) {{
      {}
      for_each([&](const Context& context, auto use) {{
        {}
      }});
      {}
    }})",
                       has_read_by(graph_, is_score), indented(before, 6),
                       indented(emitter.lines(), 8), indented(after, 6));
  }

  std::string bound_function() const {
    const std::array<expression::RangingSymbol, 2> symbols = {
        {{kQuery, "queries", "context.template range_over<false>"},
         {kKey, "keys", "context.template range_over<true>"}}};
    const auto lines =
        bounding_lines(graph_, value_, symbols, std::bind_front(&Writer::leaf, this));
    return fmt::format(R"(template <class Context>
    KILN_DEVICE static Range bound(const Context& context, const Range& queries, const Range& keys) {{
      {}
    }})",
                       indented(lines, 6));
  }

 private:
  struct Gradient {
    std::int64_t capture;
    std::vector<Id> operands;  // The partial derivative, and then the subscripts.
  };

  const CaptureForm& capture_of(const Node& node) const {
    return captures_.at(node.which - kFirstCapture);
  }

  // A tile may reach a little past its segment.
  Interval interval_of(const Node& node) const {
    if (node.which <= kKey) return {0, device::kMaxPackedRows + device::kMaxTileRows};
    if (node.which < kFirstCapture) return {0, device::kMaxPackedRows};
    return capture_of(node).dtype == DType::kInt32 ? Interval::of_int32() : Interval::of_int64();
  }

  std::string leaf(const Node& node, Emitter& emitter) const {
    if (node.which < 0) return node.which == kScale ? "context.scale()" : "context.dot_product()";
    if (node.which < kFirstCapture)
      return fmt::format("context.{}()", kScoreSymbols.at(node.which));
    return fmt::format("context.template {}<{}, {}>({})",
                       node.kind == Node::Kind::kRead ? "read" : "load", node.which - kFirstCapture,
                       source_type(capture_of(node).dtype), emitter.names_of(node.operands));
  }

  const std::vector<CaptureForm>& captures_;
  Graph graph_;
  Id value_;
  expression::Cheapener cheapen_;
  std::vector<Id> results_;
  std::vector<Gradient> gradients_;
};

Modifiers::Modifiers(std::string_view score_mod, std::string_view mask_mod,
                     std::vector<CaptureForm> captures, bool approximates)
    : captures_(std::move(captures)), approximates_(approximates), has_mask_(!mask_mod.empty()) {
  const std::vector<Symbol> symbols = symbols_for(score_mod, mask_mod, captures_);
  score_ = parsed("score_mod", score_mod.empty() ? "score" : score_mod, symbols, Type::kFloat);
  mask_ = parsed("mask_mod", has_mask_ ? mask_mod : "true", symbols, Type::kBool);
}

bool Modifiers::read_for_each_score() const {
  return has_read_by(score_.graph, differs_by_score) || has_read_by(mask_.graph, differs_by_score);
}

bool Modifiers::has_gradients() const {
  return std::ranges::any_of(captures_, &CaptureForm::has_gradient);
}

std::vector<std::string_view> Modifiers::plain_subscripts(std::size_t capture) const {
  std::vector<std::string_view> names;
  for (const Graph* graph : {&score_.graph, &mask_.graph}) {
    for (Id id = 0; id < graph->size(); ++id) {
      const Node& read = (*graph)[id];
      if (read.kind != Node::Kind::kRead || std::cmp_not_equal(read.which - kFirstCapture, capture))
        continue;
      for (std::size_t axis = 0; axis + 1 < read.operands.size(); ++axis) {
        const std::string_view name = score_symbol_in((*graph)[read.operands[axis + 1]]);
        if (axis == names.size()) names.push_back(name);
        if (names[axis] != name) names[axis] = "";
      }
    }
  }
  return names;
}

void Modifiers::declare(KernelSpec& kernel, Needs needs) const {
  Writer score(*this, score_);
  kernel.set_flag("kHasDerivative", score.add_derivative(needs != Needs::kValue));
  const bool has_capture_gradients = needs == Needs::kCaptureGradients && has_gradients();
  kernel.set_flag("kHasCaptureGradients", has_capture_gradients);
  if (has_capture_gradients) score.add_capture_gradients();
  kernel.declarations.push_back(
      fmt::format("struct ScoreMod {{\n    {}\n  }};", score.apply_function()));
  Writer mask(*this, mask_);
  kernel.declarations.push_back(fmt::format(
      "struct MaskMod {{\n    static constexpr bool kIsUsed = {};\n    {}\n    {}\n  }};",
      has_mask_, mask.apply_function(), mask.bound_function()));
}

}  // namespace kiln::codegen
