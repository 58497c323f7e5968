#include "codegen/expression/lexer.h"

#include <algorithm>
#include <array>
#include <utility>

namespace kiln::codegen::expression {
namespace {

constexpr auto kPairs =
    std::to_array<std::string_view>({"**", "//", "<<", ">>", "<=", ">=", "==", "!=", "+="});

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }
bool is_in_name(char c) { return is_letter(c) || is_digit(c) || c == '_'; }

// Letters are taken too, so that "2x" is one bad number.
std::size_t number_length(std::string_view text) {
  std::size_t length = 1;
  for (; length < text.size(); ++length) {
    const char c = text[length];
    const bool follows_e = text[length - 1] == 'e' || text[length - 1] == 'E';
    if (!is_in_name(c) && c != '.' && !(follows_e && (c == '+' || c == '-'))) break;
  }
  return length;
}

Token first_token(std::string_view text) {
  using Kind = Token::Kind;
  if (text.empty()) return {Kind::kEnd, text};
  if (is_digit(text[0]) || (text[0] == '.' && text.size() > 1 && is_digit(text[1])))
    return {Kind::kNumber, text.substr(0, number_length(text))};
  if (is_in_name(text[0]))
    return {Kind::kName, {text.begin(), std::ranges::find_if_not(text, is_in_name)}};
  const bool is_pair = std::ranges::find(kPairs, text.substr(0, 2)) != kPairs.end();
  return {Kind::kSymbol, text.substr(0, is_pair ? 2 : 1)};
}

}  // namespace

Token Lexer::next() {
  rest_.remove_prefix(std::min(rest_.size(), rest_.find_first_not_of(" \t\r\n")));
  const Token token = first_token(rest_);
  rest_.remove_prefix(token.text.size());
  return std::exchange(current_, token);
}

bool Lexer::accept(std::string_view text) {
  if (current_.text != text) return false;
  next();
  return true;
}

bool is_name(std::string_view text) {
  return !text.empty() && is_letter(text[0]) && std::ranges::all_of(text, is_in_name);
}

int count_subscripts(std::string_view text, std::string_view name) {
  if (text.find('[') == std::string_view::npos) return 0;
  Lexer lexer(text);
  while (lexer.peek().kind != Token::Kind::kEnd) {
    if (lexer.next().text != name || !lexer.accept("[")) continue;
    int count = 1;
    for (int depth = 1; depth > 0 && lexer.peek().kind != Token::Kind::kEnd;) {
      const std::string_view token = lexer.next().text;
      if (token == "(" || token == "[") ++depth;
      if (token == ")" || token == "]") --depth;
      if (token == "," && depth == 1) ++count;
    }
    return count;
  }
  return 0;
}

}  // namespace kiln::codegen::expression
