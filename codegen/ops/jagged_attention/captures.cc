#include "codegen/ops/jagged_attention/captures.h"

#include <fmt/format.h>

#include <algorithm>
#include <sstream>

#include "codegen/expression/lexer.h"
#include "codegen/fields.h"
#include "templates/ops/jagged_attention/arguments.h"

namespace kiln::codegen {
namespace {

CaptureForm parse_capture(const std::string& text) {
  std::istringstream words(text);
  std::string name;
  std::string dtype;
  std::string rest;
  std::getline(std::getline(std::getline(words, name, ':'), dtype, ':'), rest);
  AnyDType type{};
  parse("a capture's dtype", dtype, type);
  if (type.dtype == DType::kNone || (!rest.empty() && (rest != "grad" || !is_float(type.dtype))))
    reject_value("a capture", text, "NAME:DTYPE, or for a float NAME:DTYPE:grad");
  return {name, type.dtype, !rest.empty()};
}

}  // namespace

std::string text_of(std::span<const CaptureForm> captures) {
  std::vector<std::string> items;
  for (const auto& [name, dtype, has_gradient] : captures)
    items.push_back(fmt::format("{}:{}{}", name, text_of(dtype), has_gradient ? ":grad" : ""));
  return fmt::format("{}", fmt::join(items, " "));
}

std::vector<CaptureForm> parse_captures(std::string_view text) {
  std::vector<CaptureForm> captures;
  std::istringstream items{std::string(text)};
  for (std::string item; items >> item;) {
    require(captures.size() < device::kMaxCaptures, "there may be at most 8 captures");
    captures.push_back(parse_capture(item));
  }
  return captures;
}

int count_subscripts(std::string_view score_mod, std::string_view mask_mod, std::string_view name) {
  return std::max(expression::count_subscripts(score_mod, name),
                  expression::count_subscripts(mask_mod, name));
}

}  // namespace kiln::codegen
