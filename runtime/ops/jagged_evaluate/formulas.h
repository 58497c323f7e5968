// The expressions that embeddings, gathers and the like are built from. kiln.torch names one as
// "@function.step", and a manifest by those two words, so their wording may change in any release.
#pragma once

#include <array>
#include <map>
#include <string>
#include <string_view>

#include "codegen/expression/parser.h"

namespace kiln::runtime {

inline constexpr char kFormulaMark = '@';

// By "function.step".
const std::map<std::string, std::string, std::less<>>& formulas();

// An expression with each formula that it names written out. It allocates nothing.
class Expansion {
 public:
  explicit Expansion(const char* expression);
  Expansion(const Expansion&) = delete;
  Expansion& operator=(const Expansion&) = delete;
  ~Expansion() = default;

  // Null if the expression was.
  const char* text() const { return text_; }

 private:
  const char* text_;
  // One byte too many is enough for the parser to refuse.
  std::array<char, codegen::expression::kMaxTextBytes + 2> room_;
};

}  // namespace kiln::runtime
