// The expression language, which docs/expressions.md describes. Text goes no further than here:
// source is made from the graph, and holds none of a user's characters.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "codegen/expression/graph.h"

namespace kiln::codegen::expression {

inline constexpr std::size_t kMaxTextBytes = 4096;

// A name that an operator gives a meaning. Some functions need the integers `count`, `flat_index`
// and `reduced_index`, and are refused where there are none.
struct Symbol {
  std::string name;
  Type type;
  bool written = false;
  bool jagged = false;  // It has a length().
  int subscripts = 0;
};

struct Store {
  int symbol;
  Id value;              // Of the symbol's type.
  std::vector<Id> keys;  // With subscripts: whether to store, and then those.
  bool adds;
};

struct Program {
  Graph graph;
  std::vector<Store> stores;
};

// Throws std::invalid_argument that says what is wrong, and where.
Program parse(std::string_view text, std::span<const Symbol> symbols);

// The value of one of the language's own texts, in which a, b, c, d are `operands` and y is
// `result`.
Id expand(Graph& graph, std::span<const Symbol> symbols, std::string_view text,
          std::span<const Id> operands, Id result = 0);

}  // namespace kiln::codegen::expression
