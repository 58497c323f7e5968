#include "codegen/fields.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <memory>
#include <numeric>
#include <stdexcept>
#include <utility>

namespace kiln::codegen {
namespace {

// Text from a file can be any length; a message quotes only its start.
constexpr std::size_t kQuotedLength = 64;

template <class Number>
bool read_number(std::string_view text, Number& value) {
  if (text.starts_with('+')) text.remove_prefix(1);
  const char* const end = std::to_address(text.end());
  const auto result = std::from_chars(std::to_address(text.begin()), end, value);
  return result.ec == std::errc() && result.ptr == end;
}

std::string lower_case(std::string_view text) {
  std::string result(text);
  for (char& c : result) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  return result;
}

std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    std::size_t diagonal = row[0]++;
    for (std::size_t j = 1; j <= b.size(); ++j) {
      const std::size_t replaced = diagonal + (letter == b[j - 1] ? 0 : 1);
      diagonal = std::exchange(row[j], std::min({replaced, row[j] + 1, row[j - 1] + 1}));
    }
  }
  return row.back();
}

DType dtype_among(std::span<const std::string_view> names, std::string_view name,
                  std::string_view text) {
  static constexpr auto kAliases = std::to_array<std::pair<std::string_view, DType>>({
      {"float16", DType::kFloat16},
      {"f16", DType::kFloat16},
      {"half", DType::kFloat16},
      {"bfloat16", DType::kBFloat16},
      {"float32", DType::kFloat32},
      {"f32", DType::kFloat32},
      {"float", DType::kFloat32},
      {"i32", DType::kInt32},
      {"int", DType::kInt32},
      {"i64", DType::kInt64},
      {"long", DType::kInt64},
  });
  constexpr std::string_view kTorchPrefix = "torch.";
  std::string word = lower_case(text);
  if (word.starts_with(kTorchPrefix)) word.erase(0, kTorchPrefix.size());
  for (const auto& [alias, dtype] : kAliases) {
    if (word == alias) word = text_of(dtype);
  }
  return static_cast<DType>(parse_choice(name, word, names));
}

}  // namespace

void reject_value(std::string_view name, std::string_view text, std::string_view rule) {
  throw std::invalid_argument(
      fmt::format("{} is '{}', but must be {}", name, text.substr(0, kQuotedLength), rule));
}

void parse(std::string_view name, std::string_view text, bool& value) {
  const std::string word = lower_case(text);
  value = word == "true" || word == "1";
  if (!value && word != "false" && word != "0") reject_value(name, text, "true or false");
}

void parse(std::string_view name, std::string_view text, int& value) {
  if (!read_number(text, value)) reject_value(name, text, "a whole number that fits 32 bits");
}

void parse(std::string_view name, std::string_view text, std::int64_t& value) {
  if (!read_number(text, value)) reject_value(name, text, "a whole number that fits 64 bits");
}

void parse(std::string_view name, std::string_view text, float& value) {
  if (!read_number(text, value)) reject_value(name, text, "a number that fits fp32");
}

void parse(std::string_view /*name*/, std::string_view text, std::string& value) { value = text; }

void parse(std::string_view name, std::string_view text, Passed& value) {
  const std::string word = lower_case(text);
  double number = 0;
  value.passed = word == "true" || word == "auto" || read_number(text, number);
  if (!value.passed && word != "false" && word != "none")
    reject_value(name, text, "true, false or a number");
}

void parse(std::string_view name, std::string_view text, DType& value) {
  const auto names = names_of(value);
  value = dtype_among(std::span(names).first<static_cast<std::size_t>(DType::kBool)>(), name, text);
}

void parse(std::string_view name, std::string_view text, AnyDType& value) {
  value.dtype = dtype_among(names_of(value.dtype), name, text);
}

std::size_t parse_choice(std::string_view name, std::string_view text,
                         std::span<const std::string_view> choices) {
  const auto found = std::find(choices.begin(), choices.end(), lower_case(text));
  if (found == choices.end())
    reject_value(name, text, fmt::format("one of {}", fmt::join(choices, ", ")));
  return static_cast<std::size_t>(found - choices.begin());
}

std::string text_of(float value) { return fmt::format("{}", value); }

std::vector<std::string> doublings(int lowest, int highest) {
  std::vector<std::string> values;
  for (int value = std::max(1, lowest); value <= highest; value *= 2)
    values.push_back(text_of(value));
  return values;
}

std::string join(std::span<const Field> fields) {
  std::string text;
  for (const Field& field : fields) {
    text += fmt::format("{}{}={}", text.empty() ? "" : " ", field.name, field.text);
  }
  return text;
}

std::string join(const Settings& settings) {
  std::vector<Field> fields;
  for (const auto& [name, text] : settings) fields.push_back({name, "", text, false});
  return join(fields);
}

std::vector<Settings> combinations_of(const Choices& choices) {
  std::size_t count = 1;
  for (const auto& [name, values] : choices) count *= values.size();
  std::vector<Settings> all(count);
  for (std::size_t combination = 0; combination < count; ++combination) {
    std::size_t digits = combination;
    for (const auto& [name, values] : choices) {
      all[combination][name] = values[digits % values.size()];
      digits /= values.size();
    }
  }
  return all;
}

void reject_unknown(std::string_view kind, std::string_view name,
                    std::span<const std::string> known) {
  name = name.substr(0, kQuotedLength);
  const auto nearest =
      std::min_element(known.begin(), known.end(), [&](const auto& a, const auto& b) {
        return edit_distance(name, a) < edit_distance(name, b);
      });
  std::string message = fmt::format("unknown {} '{}'", kind, name);
  if (nearest != known.end()) message += fmt::format("; the nearest is '{}'", *nearest);
  throw std::invalid_argument(message);
}

void reject_problem(const char* rule) { throw std::invalid_argument(rule); }

}  // namespace kiln::codegen
