#include "codegen/expression/parser.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <numbers>
#include <optional>
#include <stdexcept>
#include <utility>

#include "codegen/expression/derivative.h"
#include "codegen/expression/lexer.h"
#include "codegen/fields.h"

namespace kiln::codegen::expression {
namespace {

constexpr int kMaxDepth = 64;
constexpr std::size_t kQuotedLength = 32;

// Python's, loosest first.
enum Precedence : int {
  kOr,
  kAnd,
  kNot,
  kCompare,
  kBitOr,
  kXor,
  kBitAnd,
  kShift,
  kAdd,
  kMultiply,
  kSign,
  kPower
};

constexpr auto kInfixes = std::to_array<std::pair<std::string_view, Precedence>>(
    {{"or", kOr},      {"and", kAnd},    {"<", kCompare},   {"<=", kCompare}, {">", kCompare},
     {">=", kCompare}, {"==", kCompare}, {"!=", kCompare},  {"|", kBitOr},    {"^", kXor},
     {"&", kBitAnd},   {"<<", kShift},   {">>", kShift},    {"+", kAdd},      {"-", kAdd},
     {"*", kMultiply}, {"/", kMultiply}, {"//", kMultiply}, {"%", kMultiply}, {"**", kPower}});

constexpr auto kKeywords = std::to_array<std::string_view>(
    {"and", "or", "not", "if", "true", "false", "inf", "nan", "pi"});

template <class... Values>
[[noreturn]] void fail(fmt::format_string<Values...> message, Values&&... values) {
  throw std::invalid_argument(fmt::format(message, std::forward<Values>(values)...));
}

std::string quoted(const Token& token) {
  if (token.kind == Token::Kind::kEnd) return "the end";
  const auto first = static_cast<unsigned char>(token.text[0]);
  if (first < ' ' || first > '~') return fmt::format("the byte {:#04x}", first);
  return fmt::format("'{}'", token.text.substr(0, kQuotedLength));
}

bool is_keyword(std::string_view name) { return std::ranges::count(kKeywords, name) > 0; }

bool calls(std::string_view text, std::string_view function) {
  for (Lexer lexer(text); lexer.peek().kind != Token::Kind::kEnd;) {
    if (lexer.next().text == function && lexer.peek().text == "(") return true;
  }
  return false;
}

class Parser {
 public:
  // Only trusted text may call the functions whose names start with an underscore.
  Parser(Graph& graph, std::span<const Symbol> symbols, std::string_view text, bool trusted)
      : graph_(graph),
        symbols_(symbols),
        lexer_(text),
        trusted_(trusted),
        has_variance_(calls(text, "var")) {}

  const Token& upcoming() const { return lexer_.peek(); }
  void bind(std::string_view name, Id value) { bound_[name] = value; }

  std::vector<Store> statements() {
    do {
      statement();
    } while (lexer_.accept(";") && upcoming().kind != Token::Kind::kEnd);
    if (upcoming().kind != Token::Kind::kEnd)
      fail("found {} where an operator, ';' or the end must be", quoted(upcoming()));
    return std::move(stores_);
  }

  Id expression(int loosest = kOr) {
    if (++depth_ > kMaxDepth) fail("it nests more than {} deep", kMaxDepth);
    Id left = prefixed(loosest);
    for (bool compared = false;;) {
      const auto* infix =
          std::ranges::find(kInfixes, upcoming().text, [](auto& i) { return i.first; });
      if (infix == kInfixes.end() || infix->second < loosest) break;
      if (std::exchange(compared, infix->second == kCompare) && compared)
        fail("comparisons cannot be chained; join them with 'and'");
      lexer_.next();
      left = combined(left, infix->first, infix->second);
    }
    --depth_;
    return left;
  }

 private:
  void expect(std::string_view text) {
    if (!lexer_.accept(text)) fail("found {} where '{}' must be", quoted(upcoming()), text);
  }

  std::optional<int> find_symbol(std::string_view name) const {
    const auto found = std::ranges::find(symbols_, name, &Symbol::name);
    if (found == symbols_.end()) return std::nullopt;
    return static_cast<int>(found - symbols_.begin());
  }

  int symbol_named(std::string_view name) const {
    if (const auto found = find_symbol(name)) return *found;
    if (trusted_) fail("this function needs {}, which does not exist here", name);
    std::vector<std::string> names;
    for (const Symbol& symbol : symbols_) {
      if (!symbol.written) names.push_back(symbol.name);
    }
    for (const auto& binding : bound_) names.emplace_back(binding.first);
    reject_unknown("name", name, names);
  }

  void statement() {
    Lexer ahead = lexer_;
    const Token name = ahead.next();
    const std::optional<int> symbol = find_symbol(name.text);
    if (symbol && symbols_[*symbol].written && symbols_[*symbol].subscripts > 0) {
      lexer_ = ahead;
      return scatter(*symbol);
    }
    if (name.kind == Token::Kind::kName && ahead.accept("=")) {
      lexer_ = ahead;
      return assign(name.text, expression());
    }
    const Id value = expression();
    if (upcoming().text == "=" || upcoming().text == "+=")
      fail("only an output with subscripts can be written in this way");
    const auto output = std::ranges::find_if(symbols_, &Symbol::written);
    if (std::ranges::count_if(symbols_, &Symbol::written) != 1 || output->subscripts > 0)
      fail("a value needs a name, as in 'out = ...', unless there is just one output");
    assign(output->name, value);
  }

  void assign(std::string_view name, Id value) {
    const std::optional<int> symbol = find_symbol(name);
    if (is_keyword(name) || (symbol && !symbols_[*symbol].written))
      fail("{} cannot be assigned to, as it is not an output", name);
    if (!bound_.emplace(name, value).second)
      fail("{} is assigned to twice", name.substr(0, kQuotedLength));
    if (symbol)
      stores_.push_back({*symbol, graph_.convert(value, symbols_[*symbol].type), {}, false});
  }

  void scatter(int symbol) {
    std::vector<Id> keys = keys_for(symbols_[symbol]);
    const bool adds = lexer_.accept("+=");
    if (!adds) expect("=");
    const Id value = graph_.convert(expression(), symbols_[symbol].type);
    if (lexer_.accept("if")) keys[0] = graph_.convert(expression(), Type::kBool);
    stores_.push_back({symbol, value, std::move(keys), adds});
  }

  std::vector<Id> keys_for(const Symbol& table) {
    if (!lexer_.accept("[")) fail("{} has subscripts elsewhere, so it needs them here", table.name);
    std::vector<Id> keys = list("]");
    if (std::ssize(keys) != table.subscripts)
      fail("{} has {} subscripts here, but must have {}", table.name, keys.size(),
           table.subscripts);
    for (Id& key : keys) {
      if (graph_[key].type != Type::kInt) fail("a subscript of {} is not an integer", table.name);
      key = graph_.convert(key, Type::kInt);
    }
    keys.insert(keys.begin(), wanted_.value_or(graph_.constant(true)));
    return keys;
  }

  std::vector<Id> list(std::string_view close) {
    std::vector<Id> items;
    do {
      items.push_back(expression());
    } while (lexer_.accept(","));
    expect(close);
    return items;
  }

  Id negation(Id value) { return graph_.call("~", {graph_.convert(value, Type::kBool)}); }

  // An expression whose reads of tables happen only if `condition` holds.
  Id expression_if(Id condition, int loosest = kOr) {
    const std::optional<Id> outer = wanted_;
    wanted_ =
        outer ? graph_.call("_and", {*outer, condition}) : graph_.convert(condition, Type::kBool);
    const Id value = expression(loosest);
    wanted_ = outer;
    return value;
  }

  // As in Python, the value is that of the operand which decides.
  Id short_circuit(Id left, bool is_and) {
    const Id holds = graph_.convert(left, Type::kBool);
    const Id right = is_and ? expression_if(holds, kNot) : expression_if(negation(holds), kAnd);
    if (graph_[left].type == Type::kBool && graph_[right].type == Type::kBool)
      return graph_.call(is_and ? "_and" : "_or", {left, right});
    return graph_.call("_select", {holds, is_and ? right : left, is_and ? left : right});
  }

  Id combined(Id left, std::string_view infix, Precedence precedence) {
    if (precedence == kAnd || precedence == kOr) return short_circuit(left, precedence == kAnd);
    const bool is_chain_rule = infix == "*" && upcoming().text == "derivative";
    const Id right = expression(precedence == kPower ? kSign : precedence + 1);
    // So that a branch that is not taken gets 0 even from an upstream NaN.
    if (is_chain_rule) return graph_.call("_chain", {left, right});
    if (precedence == kPower) check_constant_power(left, right);
    // A square is common, and far cheaper than a power.
    if (precedence == kPower && right == graph_.constant(std::int64_t{2}))
      return graph_.call("*", {left, left});
    return graph_.call(infix, {left, right});
  }

  // The value of an integer that literals and arithmetic make, as Python would have it.
  std::optional<long double> constant_integer(Id id) {
    const Node& node = graph_[id];
    if (node.type != Type::kInt) return std::nullopt;
    if (node.kind == Node::Kind::kConstant) return node.which;
    if (node.kind != Node::Kind::kCall) return std::nullopt;
    if (const auto known = constants_.find(id); known != constants_.end()) return known->second;
    std::optional<long double>& value = constants_[id];
    const std::string_view name = node.function().name;
    if (name != "+" && name != "-" && name != "*" && name != "**") return value;
    const auto a = node.operands.size() == 1 ? 0.0L : constant_integer(node.operands.front());
    const auto b = constant_integer(node.operands.back());
    if (a && b)
      value = name == "+"   ? *a + *b
              : name == "-" ? *a - *b
              : name == "*" ? *a * *b
                            : std::pow(*a, *b);
    return value;
  }

  // People write a large float so, and it must not wrap.
  void check_constant_power(Id base, Id exponent) {
    const auto a = constant_integer(base);
    const auto b = constant_integer(exponent);
    if (a && b && *b > 0 && std::pow(std::abs(*a), *b) >= 0x1p63L)
      fail("{0:.0f} ** {1:.0f} is too large for a 64-bit integer; write {0:.0f}.0 ** {1:.0f}", *a,
           *b);
  }

  Id prefixed(int loosest) {
    if (loosest <= kNot && lexer_.accept("not")) return negation(expression(kNot));
    if (upcoming().text == "-" || upcoming().text == "~") {
      const std::string_view sign = lexer_.next().text;
      return graph_.call(sign, {expression(kSign)});
    }
    if (lexer_.accept("(")) {
      const Id value = expression();
      expect(")");
      return value;
    }
    if (const std::optional<Id> value = literal(upcoming())) {
      lexer_.next();
      return *value;
    }
    if (upcoming().kind != Token::Kind::kName || is_keyword(upcoming().text))
      fail("found {} where a value must be", quoted(upcoming()));
    const std::string_view name = lexer_.next().text;
    return lexer_.accept("(") ? call(name) : named(name);
  }

  std::optional<Id> literal(const Token& token) {
    const std::string_view text = token.text;
    if (text == "true" || text == "false") return graph_.constant(text == "true");
    if (text == "inf") return graph_.constant(std::numeric_limits<float>::infinity());
    if (text == "nan") return graph_.constant(std::numeric_limits<float>::quiet_NaN());
    if (text == "pi") return graph_.constant(std::numbers::pi_v<float>);
    if (token.kind != Token::Kind::kNumber) return std::nullopt;
    const auto number = [&](auto value) {
      codegen::parse("a number", text, value);
      return graph_.constant(value);
    };
    return text.find_first_of(".eE") != std::string_view::npos ? number(0.0F)
                                                               : number(std::int64_t{0});
  }

  Id named(std::string_view name) {
    if (const auto found = bound_.find(name); found != bound_.end()) return found->second;
    const int number = symbol_named(name);
    const Symbol& symbol = symbols_[number];
    if (symbol.written) fail("{} is an output, and has no value to read here", name);
    if (symbol.subscripts == 0) return graph_.add({Node::Kind::kSymbol, symbol.type, number});
    return graph_.add({Node::Kind::kRead, symbol.type, number, keys_for(symbol)});
  }

  Id call(std::string_view name) {
    if (name == "where") return where();
    if (name == "length") return length();
    std::vector<Id> operands = list(")");
    const auto is_named = [&](const auto& entry) {
      return entry.name == name && (trusted_ || is_name(name));
    };
    const auto check_arity = [&](int arity) {
      if (arity != std::ssize(operands))
        fail("{} is given {} operands, but takes {}", name, operands.size(), arity);
    };
    if (name == "derivative") {
      check_arity(2);
      return derivative(graph_, operands[0], operands[1]);
    }
    // A variance's own mean is the better one: x - mean(x) is then 0 if all the elements are equal.
    if (name == "mean" && has_variance_) {
      check_arity(1);
      return graph_.call("_running_mean", std::move(operands));
    }
    if (const auto found = std::ranges::find_if(functions(), is_named);
        found != functions().end()) {
      check_arity(found->arity);
      return graph_.call(name, std::move(operands));
    }
    const auto found = std::ranges::find_if(definitions(), is_named);
    if (found == definitions().end()) reject_function(name);
    check_arity(found->arity);
    return expand(graph_, symbols_, found->body, operands);
  }

  [[noreturn]] static void reject_function(std::string_view name) {
    std::vector<std::string> names = {"where", "length", "derivative"};
    for (const Function& function : functions()) names.emplace_back(function.name);
    for (const Definition& definition : definitions()) names.emplace_back(definition.name);
    std::erase_if(names, [](const std::string& known) { return !is_name(known); });
    reject_unknown("function", name, names);
  }

  Id where() {
    const Id condition = graph_.convert(expression(), Type::kBool);
    expect(",");
    const Id chosen = expression_if(condition);
    expect(",");
    const Id otherwise = expression_if(negation(condition));
    expect(")");
    return graph_.call("_select", {condition, chosen, otherwise});
  }

  Id length() {
    const std::optional<int> symbol = find_symbol(upcoming().text);
    if (!symbol || !symbols_[*symbol].jagged)
      fail("length takes the name of a jagged tensor, not {}", quoted(upcoming()));
    lexer_.next();
    expect(")");
    return graph_.add({Node::Kind::kLength, Type::kInt, *symbol});
  }

  Graph& graph_;
  std::span<const Symbol> symbols_;
  Lexer lexer_;
  bool trusted_;
  bool has_variance_;
  int depth_ = 0;
  std::optional<Id> wanted_;  // The conditions of the branches that enclose this place.
  std::map<std::string_view, Id> bound_;
  std::vector<Store> stores_;
  std::map<Id, std::optional<long double>> constants_;
};

void check_names(std::span<const Symbol> symbols) {
  for (const Symbol& symbol : symbols) {
    if (!is_name(symbol.name) || is_keyword(symbol.name) ||
        std::ranges::count(symbols, symbol.name, &Symbol::name) > 1) {
      reject_value(
          "an operand's name", symbol.name,
          "letters, digits and underscores, start with a letter and have no other meaning");
    }
  }
}

}  // namespace

Program parse(std::string_view text, std::span<const Symbol> symbols) {
  if (text.size() > kMaxTextBytes) fail("the expression has more than {} bytes", kMaxTextBytes);
  check_names(symbols);
  Program program;
  Parser parser(program.graph, symbols, text, /*trusted=*/false);
  try {
    program.stores = parser.statements();
  } catch (const std::invalid_argument& fault) {
    fail("the expression, at character {}: {}", parser.upcoming().text.begin() - text.begin() + 1,
         fault.what());
  }
  for (int number = 0; number < std::ssize(symbols); ++number) {
    if (symbols[number].written && std::ranges::count(program.stores, number, &Store::symbol) == 0)
      fail("the expression does not assign to the output {}", symbols[number].name);
  }
  return program;
}

Id expand(Graph& graph, std::span<const Symbol> symbols, std::string_view text,
          std::span<const Id> operands, Id result) {
  constexpr std::string_view kNames = "abcd";
  Parser parser(graph, symbols, text, /*trusted=*/true);
  for (std::size_t i = 0; i < operands.size(); ++i) parser.bind(kNames.substr(i, 1), operands[i]);
  parser.bind("y", result);
  return parser.expression();
}

}  // namespace kiln::codegen::expression
