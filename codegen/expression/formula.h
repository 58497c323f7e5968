// An expression of whole numbers that the host works out, such as the size of a grid.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "codegen/expression/parser.h"

namespace kiln::codegen::expression {

class Formula {
 public:
  static constexpr std::size_t kMaxSymbols = 63;
  static constexpr std::size_t kMaxSteps = 256;

  // It applies a function to the results of earlier steps. With none, it is a symbol or a number.
  struct Step {
    enum class Kind : std::uint8_t { kNumber, kSymbol, kCall };

    Kind kind;
    std::int64_t which;  // The number, or the place of the symbol or of the function.
    std::array<std::uint8_t, 3> operands = {};

    std::string_view function() const;  // As functions.cc names it, or "not" or "negative".
  };

  // Throws std::invalid_argument, as it does if the text has a float or a reduction.
  Formula(std::string_view text, std::span<const Symbol> symbols);

  // `values` are the symbols'. Throws std::invalid_argument if it divides by 0 or overflows.
  std::int64_t operator()(std::span<const std::int64_t> values) const;

  const std::string& text() const { return text_; }
  std::span<const Step> steps() const { return steps_; }  // The last gives the result.

  // A bit for each symbol that it reads.
  std::uint64_t symbols() const { return symbols_; }

  // The symbol that is the whole of it, if one is.
  std::optional<int> lone_symbol() const;

 private:
  std::string text_;
  std::vector<Step> steps_;
  std::uint64_t symbols_ = 0;
};

}  // namespace kiln::codegen::expression
