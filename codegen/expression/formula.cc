#include "codegen/expression/formula.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>
#include <limits>
#include <stdexcept>

#include "codegen/fields.h"

namespace kiln::codegen::expression {
namespace {

using Int = std::int64_t;
using Wide = __int128_t;

// The result of a division by 0 or an overflow. It does no harm in a branch that is not taken.
constexpr Int kUndefined = std::numeric_limits<Int>::min();

Int narrowed(Wide value) { return value == static_cast<Int>(value) ? value : kUndefined; }

Int floored_quotient(Int a, Int b) { return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0); }

Int raised(Int base, Int exponent) {
  if (std::abs(base) <= 1) exponent = std::min(exponent, 2 + exponent % 2);
  Int power = 1;
  for (; exponent > 0 && power != kUndefined; --exponent) power = narrowed(Wide{power} * base);
  return power;
}

struct Arithmetic {
  std::string_view name;
  Int (*apply)(Int a, Int b, Int c);
  int needed;  // How many of the first operands must be defined.
};

// NOLINTBEGIN(bugprone-macro-parentheses,readability-implicit-bool-conversion)
#define KILN_FUNCTION(name, needed, result)                                                   \
  {name, [](Int a, [[maybe_unused]] Int b, [[maybe_unused]] Int c) -> Int { return result; }, \
   needed}

constexpr auto kArithmetic = std::to_array<Arithmetic>({
    KILN_FUNCTION("int", 1, a),
    KILN_FUNCTION("bool", 1, a != 0),
    KILN_FUNCTION("not", 1, a == 0),
    KILN_FUNCTION("negative", 1, -a),
    KILN_FUNCTION("abs", 1, std::abs(a)),
    KILN_FUNCTION("~", 1, ~a),
    KILN_FUNCTION("+", 2, narrowed(Wide{a} + b)),
    KILN_FUNCTION("-", 2, narrowed(Wide{a} - b)),
    KILN_FUNCTION("*", 2, narrowed(Wide{a} * b)),
    KILN_FUNCTION("//", 2, b == 0 ? kUndefined : floored_quotient(a, b)),
    KILN_FUNCTION("%", 2, b == 0 ? kUndefined : a - Wide{floored_quotient(a, b)} * b),
    KILN_FUNCTION("**", 2, raised(a, b)),
    KILN_FUNCTION("<<", 2, b < 0 || b > 63 ? kUndefined : narrowed(Wide{a} << b)),
    KILN_FUNCTION(">>", 2, b < 0 ? kUndefined : a >> std::min<Int>(b, 63)),
    KILN_FUNCTION("&", 2, a& b),
    KILN_FUNCTION("|", 2, a | b),
    KILN_FUNCTION("^", 2, a ^ b),
    KILN_FUNCTION("<", 2, a < b),
    KILN_FUNCTION("<=", 2, a <= b),
    KILN_FUNCTION(">", 2, a > b),
    KILN_FUNCTION(">=", 2, a >= b),
    KILN_FUNCTION("==", 2, a == b),
    KILN_FUNCTION("!=", 2, a != b),
    KILN_FUNCTION("maximum", 2, std::max(a, b)),
    KILN_FUNCTION("minimum", 2, std::min(a, b)),
    KILN_FUNCTION("clamp", 3, std::min(std::max(a, b), c)),
    KILN_FUNCTION("_and", 1, a != 0 ? b : a),
    KILN_FUNCTION("_or", 1, a != 0 ? a : b),
    KILN_FUNCTION("_select", 1, a != 0 ? b : c),
});
// NOLINTEND(bugprone-macro-parentheses,readability-implicit-bool-conversion)

Formula::Step step_for(const Node& node) {
  using enum Formula::Step::Kind;
  require(node.type != Type::kFloat,
          "it must use whole numbers alone, so divide with // or ceil_div, and write 1 << n for a "
          "power of 2");
  if (node.kind == Node::Kind::kConstant) return {kNumber, node.which};
  if (node.kind == Node::Kind::kSymbol) return {kSymbol, node.which};
  std::string_view name = node.function().name;
  if (name == "~" && node.type == Type::kBool) name = "not";
  if (name == "-" && node.operands.size() == 1) name = "negative";
  const auto* const found = std::ranges::find(kArithmetic, name, &Arithmetic::name);
  if (found == kArithmetic.end())
    throw std::invalid_argument(fmt::format("{} cannot be used here", name));
  Formula::Step step = {kCall, found - kArithmetic.begin()};
  std::ranges::copy(node.operands, step.operands.begin());
  return step;
}

}  // namespace

std::string_view Formula::Step::function() const { return kArithmetic[which].name; }

Formula::Formula(std::string_view text, std::span<const Symbol> symbols) : text_(text) {
  std::vector<Symbol> all(symbols.begin(), symbols.end());
  all.push_back({.name = "result", .type = Type::kInt, .written = true});
  const Program program = parse(text, all);
  const Id result = program.stores[0].value;
  require(static_cast<std::size_t>(result) < kMaxSteps, "it has more than 256 operations");
  for (Id id = 0; id <= result; ++id) {
    const Step& step = steps_.emplace_back(step_for(program.graph[id]));
    if (step.kind == Step::Kind::kSymbol) symbols_ |= std::uint64_t{1} << step.which;
  }
}

Int Formula::operator()(std::span<const Int> values) const {
  std::array<Int, kMaxSteps> results;
  Int result = 0;
  for (std::size_t i = 0; const Step& step : steps_) {
    if (step.kind == Step::Kind::kCall) {
      const Arithmetic& function = kArithmetic[step.which];
      const auto [a, b, c] = step.operands;
      const std::array operands = {results[a], results[b], results[c]};
      result = std::count(operands.begin(), operands.begin() + function.needed, kUndefined) > 0
                   ? kUndefined
                   : function.apply(operands[0], operands[1], operands[2]);
    } else {
      result = step.kind == Step::Kind::kSymbol ? values[step.which] : step.which;
    }
    results[i++] = result;
  }
  if (result == kUndefined)
    throw std::invalid_argument(fmt::format("{} divides by 0, or overflows 64 bits", text_));
  return result;
}

std::optional<int> Formula::lone_symbol() const {
  if (steps_.back().kind != Step::Kind::kSymbol) return std::nullopt;
  return static_cast<int>(steps_.back().which);
}

}  // namespace kiln::codegen::expression
