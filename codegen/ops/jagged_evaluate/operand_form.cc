#include "codegen/ops/jagged_evaluate/operand_form.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <sstream>
#include <utility>

#include "codegen/fields.h"

namespace kiln::codegen {
namespace {

// The values of Addressing in order, and then the flags of kFlags.
constexpr auto kWords =
    std::to_array<std::string_view>({"jagged", "other", "dense", "number", "table", "jagged_table",
                                     "written", "splat", "fixed", "reduced"});
constexpr std::array kFlags = {&OperandForm::written, &OperandForm::splat, &OperandForm::fixed,
                               &OperandForm::reduced};
constexpr std::size_t kFirstFlag = kWords.size() - kFlags.size();

NamedForm parse_operand(const std::string& text) {
  std::istringstream words(text);
  NamedForm operand;
  OperandForm& form = operand.form;
  std::string word;
  std::getline(words, operand.name, ':');
  std::getline(words, word, ':');
  AnyDType type{};
  parse("an operand's dtype", word, type);
  form.dtype = type.dtype;
  while (std::getline(words, word, ':')) {
    const std::size_t choice = parse_choice("a word of an operand", word, kWords);
    if (choice < kFirstFlag) {
      form.addressing = static_cast<Addressing>(choice);
    } else {
      form.*kFlags.at(choice - kFirstFlag) = true;
    }
  }
  require(form.dtype != DType::kNone, "every operand needs a dtype");
  const bool is_number = form.addressing == Addressing::kNumber;
  require(!is_number || form.dtype == DType::kFloat32 || form.dtype == DType::kInt64,
          "a number must be fp32 or int64");
  require(!form.written || !(is_number || form.addressing == Addressing::kOther),
          "an output cannot be a number, or have another structure");
  return operand;
}

}  // namespace

std::string text_of(std::span<const NamedForm> operands) {
  std::string text;
  for (const auto& [name, form] : operands) {
    text += fmt::format("{}{}:{}", text.empty() ? "" : " ", name, text_of(form.dtype));
    if (form.addressing != Addressing::kJagged)
      text += fmt::format(":{}", kWords.at(static_cast<std::size_t>(form.addressing)));
    for (std::size_t i = 0; i < kFlags.size(); ++i) {
      if (form.*kFlags.at(i)) text += fmt::format(":{}", kWords.at(kFirstFlag + i));
    }
  }
  return text;
}

std::vector<NamedForm> parse_operands(std::string_view text) {
  std::vector<NamedForm> operands;
  std::istringstream items{std::string(text)};
  for (std::string item; items >> item;) {
    require(operands.size() < device::kMaxOperands, "there may be at most 16 operands");
    operands.push_back(parse_operand(item));
  }
  require(!operands.empty(), "operands must be given");
  return operands;
}

}  // namespace kiln::codegen
