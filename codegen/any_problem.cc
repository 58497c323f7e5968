#include "codegen/any_problem.h"

#include <fmt/format.h>

namespace kiln::codegen {

std::string AnyProblem::line_for(std::string_view op, std::span<const Field> fields,
                                 const Settings& defaults, const Choices& buckets) {
  std::string line = fmt::format(R"({{"version": {}, "op": "{}")", kManifestVersion, op);
  for (const Field& field : fields) {
    if (field.text.empty() || buckets.contains(field.name)) continue;
    const bool absent = field.text == "false" || field.text == "none";
    if (absent && defaults.contains(field.name) && defaults.at(field.name) == field.text) continue;
    // Any other value is the name of an enumerator, which needs no escapes.
    const bool bare =
        field.is_flag || field.text.find_first_not_of("-0123456789") == std::string::npos;
    line += fmt::format(R"(, "{0}": {1}{2}{1})", field.name, bare ? "" : "\"", field.text);
  }
  return line + "}";
}

}  // namespace kiln::codegen
