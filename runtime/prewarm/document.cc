#include "runtime/prewarm/document.h"

#include <fmt/format.h>

#include <system_error>

#include "codegen/fields.h"
#include "runtime/support/reject.h"
#include "runtime/support/text.h"

namespace kiln::runtime {

Document read_document(std::string_view kind, const std::string& source) {
  const std::size_t start = source.find_first_not_of(" \t\r\n");
  if (start == std::string::npos)
    reject("the {} must be a file's name or JSON, but is empty", kind);
  if (source[start] == '{' || source[start] == '[') return {fmt::format("the {}", kind), source};
  try {
    return {source, read_text(source, Pipes::kRead).utf8};
  } catch (const std::system_error& error) {
    reject("cannot read the {} {}: {}", kind, source, error.code().message());
  } catch (const std::invalid_argument& fault) {
    reject("cannot read the {} {}: {}", kind, source, fault.what());
  }
}

void check_version(std::string_view given, int known) {
  for (int version = 1; version <= known; ++version) {
    if (given == std::to_string(version)) return;
  }
  codegen::reject_value(
      "version", given,
      fmt::format("at most {}; a later format needs a later release of Kiln", known));
}

}  // namespace kiln::runtime
