#include <optional>
#include <stdexcept>
#include <string>

#include "runtime/custom/operator.h"
#include "runtime/custom/reader.h"
#include "tests/fuzz/fuzz.h"

using namespace kiln;

// The input is a declaration, and then after a form feed the text of each of its files.
void fuzz(std::string_view input) try {
  const std::size_t end = std::min(input.find('\f'), input.size());
  const auto read = [&](const std::string& path) -> std::optional<std::string> {
    if (path.size() > 16) return std::nullopt;
    return std::string(input.substr(end));
  };
  const runtime::CustomOperator op(runtime::parse_declaration(input.substr(0, end), read));
  // What is accepted is recorded as fields that read back the same.
  const codegen::AnyProblem call = op.problem({});
  codegen::Settings fields = call.key();
  fields.erase("op");
  require(op.problem(fields).manifest_line() == call.manifest_line());
  require(!op.example({}).inputs.empty());
  require(call.plan(codegen::profile_for_arch("sm_90a"), {}).launches.size() == 1);
} catch (const std::invalid_argument& refusal) {
  require(*refusal.what() != '\0');
}
