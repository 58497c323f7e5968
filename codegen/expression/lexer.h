#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace kiln::codegen::expression {

struct Token {
  enum class Kind : std::uint8_t { kEnd, kName, kNumber, kSymbol };

  Kind kind;
  std::string_view text;  // Part of the lexer's.
};

// Cuts text into tokens. It refuses nothing: a character that has no use is a symbol of its own.
class Lexer {
 public:
  explicit Lexer(std::string_view text) : rest_(text) { next(); }

  const Token& peek() const { return current_; }
  Token next();

  // Takes the next token if it is this one.
  bool accept(std::string_view text);

 private:
  std::string_view rest_;
  Token current_{};
};

// Whether an operand may be called this: letters, digits and underscores, starting with a letter.
bool is_name(std::string_view text);

// How many subscripts follow `name` where it first has any, or 0. It allocates nothing.
int count_subscripts(std::string_view text, std::string_view name);

}  // namespace kiln::codegen::expression
