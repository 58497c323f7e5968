#include "runtime/ops/jagged_evaluate/request.h"

#include <cstring>
#include <span>

#include "codegen/expression/lexer.h"
#include "codegen/expression/parser.h"
#include "codegen/fields.h"
#include "runtime/support/reject.h"

namespace kiln::runtime {

Axes checked_axes(const kiln_dims& dims, int rank) {
  if (dims.count > 0 && dims.items == nullptr) reject("dims has a count, but its items are null");
  Axes axes;
  for (const std::int64_t dim : std::span(dims.items, dims.count)) {
    if (dim < -rank || dim >= rank)
      reject("dims has {}, but the tensors have {} dimensions", dim, rank);
    const std::int64_t axis = dim < 0 ? dim + rank : dim;
    if (axes[axis]) reject("dims has axis {} twice", axis);
    axes.set(axis);
  }
  return axes;
}

void check_name(const char* name) {
  const std::string_view text(name, strnlen(name, kMaxNameBytes + 1));
  if (text.size() > kMaxNameBytes || !codegen::expression::is_name(text)) {
    codegen::reject_value("an operand's name", text,
                          "up to 64 letters, digits and underscores, and start with a letter");
  }
}

std::span<const kiln_operand> checked_list(const char* name, const kiln_operands& operands,
                                           std::size_t most) {
  if (operands.count > 0 && operands.items == nullptr)
    reject("{} has a count, but its items are null", name);
  if (operands.count > most)
    reject("there are {} {}, but may be at most {}", operands.count, name, most);
  const std::span list(operands.items, operands.count);
  for (const kiln_operand& operand : list) {
    if (operand.name == nullptr) reject("one of the {} has no name", name);
    const bool is_number = operand.number.real != nullptr || operand.number.integer != nullptr;
    if (is_number == (operand.tensor.values != nullptr))
      reject("{:.64} must be either a tensor or a number", operand.name);
  }
  return list;
}

// One byte too many is enough for the parser to refuse.
std::string_view expression_in(const char* text) {
  if (text == nullptr) return {};
  return {text, strnlen(text, codegen::expression::kMaxTextBytes + 1)};
}

Number checked_number(const char* name, const kiln_number& given, Number absent) {
  if (given.real != nullptr && given.integer != nullptr)
    reject("{} is given both as a real and as an integer, but must be one of them", name);
  if (given.real != nullptr) return *given.real;
  return given.integer != nullptr ? Number(*given.integer) : absent;
}

}  // namespace kiln::runtime
