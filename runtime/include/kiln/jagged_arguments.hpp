// The C++ form of jagged_arguments.h.
#ifndef KILN_JAGGED_ARGUMENTS_HPP_
#define KILN_JAGGED_ARGUMENTS_HPP_

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <variant>
#include <vector>

#include "kiln/jagged_arguments.h"
#include "kiln/jagged_tensor.hpp"
#include "kiln/runtime.hpp"

namespace kiln::jagged {

using Dims = std::vector<std::int64_t>;

// A real, an integer or absent.
class Number {
 public:
  Number() = default;
  Number(std::floating_point auto real) : value_(static_cast<double>(real)) {}
  Number(std::integral auto integer) : value_(static_cast<std::int64_t>(integer)) {}

  kiln_number get() const {
    return {std::get_if<double>(&value_), std::get_if<std::int64_t>(&value_)};
  }

 private:
  std::variant<std::monostate, double, std::int64_t> value_;
};

class Operand {
 public:
  Operand(const char* name, JaggedRef tensor) : name_(name), tensor_(tensor) {}
  Operand(const char* name, Number number) : name_(name), number_(number) {}

  kiln_operand get() const { return {name_, tensor_.get(), number_.get()}; }

 private:
  const char* name_;
  JaggedRef tensor_;
  Number number_;
};

namespace detail {

using kiln::detail::enqueue;
using kiln::detail::invoke;
using kiln::detail::to_c;

using OperandRoom = std::array<kiln_operand, KILN_MAX_OPERANDS>;

// The library refuses a longer list by its count, before it reads any of it.
inline kiln_operands listed(const std::vector<Operand>& operands, OperandRoom& room) {
  for (std::size_t i = 0; i < operands.size() && i < room.size(); ++i) room[i] = operands[i].get();
  return {room.data(), operands.size()};
}

// The C form of one alternative, kept in `room`, or null if the variant holds another.
template <std::size_t kIndex, class Variant, class Struct>
const Struct* held(const Variant& variant, Struct& room) {
  if (variant.index() != kIndex) return nullptr;
  room = to_c(std::get<kIndex>(variant));
  return &room;
}

}  // namespace detail
}  // namespace kiln::jagged

#endif  // KILN_JAGGED_ARGUMENTS_HPP_
