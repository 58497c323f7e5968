#include "codegen/any_problem.h"

#include <cstdlib>
#include <nlohmann/json.hpp>

namespace kiln::codegen {
namespace {

// What is stored leaves these out, and so stays valid when an operator gains an option.
bool is_absent(const Field& field, const Settings& defaults) {
  if (field.text.empty()) return true;
  return (field.text == "false" || field.text == "none") && defaults.contains(field.name) &&
         defaults.at(field.name) == field.text;
}

using Json = nlohmann::ordered_json;

// An expression such as 1-2 or 007 stays text.
Json value_of(const Field& field) {
  if (field.is_flag) return field.text == "true";
  const auto number = std::strtoll(field.text.c_str(), nullptr, 10);
  return std::to_string(number) == field.text ? Json(number) : Json(field.text);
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
  Json line = {{"version", kManifestVersion}, {"op", op}};
  for (const Field& field : fields) {
    if (!is_absent(field, defaults) && !buckets.contains(field.name))
      line[field.name] = value_of(field);
  }
  return line.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace kiln::codegen
