// All that an expression can call. Operands are a, b, c and d, in C++ and in the language alike.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "codegen/dtype.h"

namespace kiln::codegen::expression {

// In the order of promotion. Integers have 64 bits, and floats 32.
enum class Type : std::uint8_t { kBool, kInt, kFloat };

constexpr std::string_view source_type(Type type) {
  return std::array{"bool", "i64", "float"}[static_cast<std::size_t>(type)];
}

// What elements of this type are widened to.
constexpr Type type_of(DType dtype) {
  return is_float(dtype) ? Type::kFloat : is_index(dtype) ? Type::kInt : Type::kBool;
}

// Operands are brought to their common type, and that into this range.
struct Typing {
  Type lowest;
  Type highest;
  std::optional<Type> result = {};  // By default, the operands' type.
  bool spares_first = false;        // The first operand keeps its own type.
  bool passes_integers = false;     // An operand that is no float is the result.
};

// Operators go by their symbols. A name that starts with an underscore is for definitions alone.
struct Function {
  std::string_view name;
  int arity;
  Typing typing;
  std::string_view source;  // For a reduction, `a` is the reducer's state.

  // The partial derivatives, in the language, where y is the result. An empty one is 0.
  std::array<std::string_view, 3> partials = {};
  std::string_view reducer = {};  // A template of templates/expression/reducers.cuh,
  int state_words = 1;            // and the registers that one of them takes for floats.
};

// A function that is written in the language.
struct Definition {
  std::string_view name;
  int arity;
  std::string_view body;
  bool reduces = false;  // With one reducer.
};

std::span<const Function> functions();
std::span<const Definition> definitions();

// No fewer than the reductions that `text` needs. It neither parses nor allocates.
int max_reductions(std::string_view text);

}  // namespace kiln::codegen::expression
