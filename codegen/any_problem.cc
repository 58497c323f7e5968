#include "codegen/any_problem.h"

#include <fmt/format.h>

#include <cstdlib>

namespace kiln::codegen {
namespace {

// What is stored leaves these out, and so stays valid when an operator gains an option.
bool is_absent(const Field& field, const Settings& defaults) {
  if (field.text.empty()) return true;
  return (field.text == "false" || field.text == "none") && defaults.contains(field.name) &&
         defaults.at(field.name) == field.text;
}

// As JSON writes one. An expression such as 1-2 or 007 is not.
bool is_integer(const std::string& text) {
  return std::to_string(std::strtoll(text.c_str(), nullptr, 10)) == text;
}

}  // namespace

Settings AnyProblem::key_for(std::string_view op, std::span<const Field> fields,
                             const Settings& defaults) {
  Settings key = {{"op", std::string(op)}};
  for (const Field& field : fields) {
    if (!is_absent(field, defaults)) key[field.name] = field.text;
  }
  return key;
}

std::string AnyProblem::line_for(std::string_view op, std::span<const Field> fields,
                                 const Settings& defaults, const Choices& buckets) {
  std::string line = fmt::format(R"({{"version": {}, "op": "{}")", kManifestVersion, op);
  for (const Field& field : fields) {
    if (is_absent(field, defaults) || buckets.contains(field.name)) continue;
    // Any other value is the name of an enumerator or an expression, which need no escapes.
    const bool bare = field.is_flag || is_integer(field.text);
    line += fmt::format(R"(, "{0}": {1}{2}{1})", field.name, bare ? "" : "\"", field.text);
  }
  return line + "}";
}

}  // namespace kiln::codegen
