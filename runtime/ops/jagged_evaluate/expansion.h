// Writes out what kiln.torch passes in place of Kiln's own expressions:
//
//   @function.step                   a formula of formulas.h
//   @gradient(x) TEXT                the gradient of TEXT's last statement with respect to x,
//   summed
//                                    over the call's dims. Its last tensor is the upstream gradient
//   @gradient_by_position(x) TEXT    the same, added to a table with a row for each position
#pragma once

#include <array>
#include <optional>
#include <string_view>

#include "codegen/expression/parser.h"
#include "kiln/jagged.h"

namespace kiln::runtime {

struct GradientText {
  static constexpr std::string_view kSummed = "@gradient(";
  static constexpr std::string_view kByPosition = "@gradient_by_position(";

  static std::optional<GradientText> parse(std::string_view text);

  bool is_by_position;
  std::string_view operand;
  std::string_view expression;
};

// It allocates nothing. Any other text stays as it is, for the parser to take or refuse.
class Expansion {
 public:
  explicit Expansion(const kiln_jagged_evaluate_args& args);
  Expansion(const Expansion&) = delete;
  Expansion& operator=(const Expansion&) = delete;
  ~Expansion() = default;

  std::string_view text() const { return text_; }

 private:
  void write_gradient(const GradientText& gradient, const kiln_jagged_evaluate_args& args);

  std::string_view text_;
  // One byte too many is enough for the parser to refuse.
  std::array<char, codegen::expression::kMaxTextBytes + 1> room_;
};

// The operand that is a gradient's upstream one. Null if there is no tensor.
const kiln_operand* upstream_in(const kiln_jagged_evaluate_args& args);

}  // namespace kiln::runtime
