#include "codegen/custom/declaration.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <stdexcept>
#include <utility>

#include "codegen/fields.h"

namespace kiln::codegen::custom {
namespace {

template <class T>
T parsed(std::string_view name, std::string_view text) {
  T value{};
  parse(name, text, value);
  return value;
}

}  // namespace

std::int64_t Symbol::parse(std::string_view text) const {
  if (dtype == DType::kBool) return parsed<bool>(name, text) ? 1 : 0;
  if (dtype == DType::kFloat32) return std::bit_cast<std::uint32_t>(parsed<float>(name, text));
  if (kind != Kind::kType) return checked(parsed<std::int64_t>(name, text));
  const DType given = parsed<AnyDType>(name, text).dtype;
  if (std::ranges::count(allowed, given) == 0) {
    std::vector<std::string> names;
    names.reserve(allowed.size());
    for (const DType each : allowed) names.push_back(codegen::text_of(each));
    reject_value(name, text, fmt::format("one of {}", fmt::join(names, ", ")));
  }
  return static_cast<std::int64_t>(given);
}

std::int64_t Symbol::checked(std::int64_t value) const {
  const char* const rule = kind == Kind::kSize && value < 0                    ? "at least 0"
                           : dtype == DType::kBool && value != 0 && value != 1 ? "true or false"
                           : dtype == DType::kInt32 && !std::in_range<int>(value)
                               ? "a whole number that fits 32 bits"
                               : nullptr;
  if (rule != nullptr) reject_value(name, std::to_string(value), rule);
  return value;
}

std::string Symbol::text_of(std::int64_t value) const {
  if (kind == Kind::kType) return codegen::text_of(static_cast<DType>(value));
  if (dtype == DType::kBool) return codegen::text_of(value != 0);
  if (dtype != DType::kFloat32) return codegen::text_of(value);
  return codegen::text_of(std::bit_cast<float>(static_cast<std::uint32_t>(value)));
}

void Declaration::check_constraints(const Values& values, SymbolSet unknown) const {
  for (const Formula& constraint : constraints) {
    if ((constraint.symbols() & unknown) != 0 || constraint(values) != 0) continue;
    throw std::invalid_argument(fmt::format("the constraint {} does not hold{}", constraint.text(),
                                            values_in(constraint, values)));
  }
}

void Declaration::measure_types(Values& values) const {
  for (std::size_t i = 0; i < symbols.size(); ++i) {
    if (symbols[i].kind == Symbol::Kind::kType)
      values[i + 1] = size_of(static_cast<DType>(values[i]));
  }
}

std::int64_t Declaration::within(std::string_view what, const Formula& formula,
                                 const Values& values, std::int64_t least,
                                 std::int64_t most) const {
  const std::int64_t value = formula(values);
  if (value >= least && value <= most) return value;
  throw std::invalid_argument(fmt::format("{} is {}{}, but must be from {} to {}", what, value,
                                          values_in(formula, values), least, most));
}

std::string Declaration::values_in(const Formula& formula, const Values& values) const {
  std::string text;
  for (int i = 0; i < std::ssize(symbols); ++i) {
    if ((formula.symbols() & only(i)) != 0)
      text += fmt::format(" {}={}", symbols[i].name, symbols[i].text_of(values[i]));
  }
  return text.empty() ? "" : " with" + text;
}

}  // namespace kiln::codegen::custom
