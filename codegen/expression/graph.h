#pragma once

#include <compare>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "codegen/expression/functions.h"

namespace kiln::codegen::expression {

// A node's place in its graph, which is after those of its operands.
using Id = int;

struct Node {
  enum class Kind : std::uint8_t {
    kConstant,  // `which` is the integer, or the bits of the float.
    kSymbol,    // `which` is the symbol's number, here and in the next two.
    kLength,    // That of a jagged symbol's segment.
    kRead,      // The operands are whether the element is wanted, and then its subscripts.
    kCall,      // `which` is the function's number, here and in the next.
    kReduction,
  };

  Kind kind;
  Type type;
  std::int64_t which;
  std::vector<Id> operands = {};

  const Function& function() const { return functions()[which]; }
  auto operator<=>(const Node&) const = default;
};

// Typed values, each of which is in it once. Its methods throw std::invalid_argument.
class Graph {
 public:
  static constexpr int kMaxNodes = 1024;

  const Node& operator[](Id id) const { return nodes_[id]; }
  int size() const { return static_cast<int>(nodes_.size()); }

  Id add(Node node);
  Id constant(bool value) { return add({Node::Kind::kConstant, Type::kBool, value ? 1 : 0}); }
  Id constant(std::int64_t value) { return add({Node::Kind::kConstant, Type::kInt, value}); }
  Id constant(float value);
  Id convert(Id value, Type type);

  // Promotes the operands. There must be a function of this name that takes so many.
  Id call(std::string_view name, std::vector<Id> operands);

  // For each node, whether it `varies` by itself, or has an operand that does and is no reduction.
  std::vector<bool> spread(const std::function<bool(const Node&)>& varies) const;

 private:
  // As in Python, an integer to a negative power is a float, and so is what arithmetic makes of it.
  // Only the kernel knows the sign, so such an integer has a float that may stand in for it.
  struct Fraction {
    Id applies;
    Id value;
  };

  Id add_call(std::string_view name, Type type, std::vector<Id> operands);
  Id cast(Id value, Type type);
  std::optional<Id> needs_fraction(const Function& function, std::span<const Id> operands);
  Id call_with_fraction(const Node& exact, Id applies);

  std::vector<Node> nodes_;
  std::vector<bool> follows_reduction_;
  std::map<Node, Id> ids_;
  std::map<Id, Fraction> fractions_;
};

}  // namespace kiln::codegen::expression
