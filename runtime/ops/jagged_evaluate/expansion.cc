#include "runtime/ops/jagged_evaluate/expansion.h"

#include <initializer_list>

#include "codegen/expression/lexer.h"
#include "runtime/ops/jagged_evaluate/formulas.h"
#include "runtime/ops/jagged_evaluate/request.h"

namespace kiln::runtime {
namespace {

std::string_view formula_or_itself(std::string_view text) {
  if (!text.starts_with(kFormulaMark)) return text;
  const auto formula = formulas().find(text.substr(1));
  return formula != formulas().end() ? formula->second : text;
}

}  // namespace

std::optional<GradientText> GradientText::parse(std::string_view text) {
  const bool is_by_position = text.starts_with(kByPosition);
  const std::size_t end = text.find(") ");
  if (!(is_by_position || text.starts_with(kSummed)) || end == std::string_view::npos)
    return std::nullopt;
  const std::size_t start = (is_by_position ? kByPosition : kSummed).size();
  return GradientText{is_by_position, text.substr(start, end - start), text.substr(end + 2)};
}

const kiln_operand* upstream_in(const kiln_jagged_evaluate_args& args) {
  const kiln_operand* last = nullptr;
  for (const kiln_operand& input : checked_list("inputs", args.inputs, device::kMaxOperands)) {
    if (input.tensor.values != nullptr) last = &input;
  }
  return last;
}

// NOLINTNEXTLINE(cppcoreguidelines-pro-type-member-init): most calls never use the room.
Expansion::Expansion(const kiln_jagged_evaluate_args& args)
    : text_(expression_in(args.expression)) {
  if (!text_.starts_with(kFormulaMark)) return;
  if (const auto gradient = GradientText::parse(text_); gradient && upstream_in(args) != nullptr) {
    write_gradient(*gradient, args);
  } else {
    text_ = formula_or_itself(text_);
  }
}

// The statements before the last stay as they are.
void Expansion::write_gradient(const GradientText& gradient,
                               const kiln_jagged_evaluate_args& args) {
  std::string_view value = formula_or_itself(gradient.expression);
  value = value.substr(0, value.find_last_not_of("; \t\r\n") + 1);
  const std::string_view earlier = value.substr(0, value.rfind(';') + 1);
  value.remove_prefix(earlier.size());
  if (codegen::expression::Lexer lexer(value); lexer.accept("out") && lexer.accept("="))
    value.remove_prefix(value.find('=') + 1);
  const bool sums = args.dims.count > 0;
  const std::string_view start = gradient.is_by_position ? "out[position] += " : sums ? "sum(" : "";
  const std::string_view end = sums && !gradient.is_by_position ? "))" : ")";
  std::size_t size = 0;
  for (const std::string_view piece : std::initializer_list<std::string_view>{
           earlier, start, upstream_in(args)->name, " * derivative(", value, ", ", gradient.operand,
           end})
    size += piece.copy(room_.data() + size, room_.size() - size);
  text_ = {room_.data(), size};
}

}  // namespace kiln::runtime
