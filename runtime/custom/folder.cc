#include <optional>
#include <system_error>

#include "runtime/custom/reader.h"
#include "runtime/support/reject.h"
#include "runtime/support/text.h"

namespace kiln::runtime {
namespace {

namespace fs = std::filesystem;

// Whoever can write to a folder can replace what is in it.
void check_trust(const Trust& trust, const fs::path& folder, const fs::path& path) {
  fs::path walked = folder;
  std::string objection = trust.objection_to(walked);
  for (const fs::path& part : path) {
    if (objection.empty()) objection = trust.objection_to(walked /= part);
  }
  if (!objection.empty()) reject("it is not trusted: {}", objection);
}

}  // namespace

codegen::custom::Declaration read_operator(const fs::path& folder, const Trust* trust) {
  const auto read = [&](const std::string& path) -> std::optional<std::string> {
    if (std::error_code absent; !fs::exists(folder / path, absent)) return std::nullopt;
    if (trust != nullptr) check_trust(*trust, folder, path);
    try {
      return read_text(folder / path, Pipes::kRefuse).utf8;
    } catch (const std::system_error& error) {
      reject("cannot read {}: {}", path, error.code().message());
    } catch (const std::invalid_argument& fault) {
      reject("cannot read {}: {}", path, fault.what());
    }
  };
  return on_behalf_of((folder / kDeclarationFile).string(), [&] {
    const std::optional<std::string> text = read(kDeclarationFile);
    if (!text) reject("there is no such file");
    return parse_declaration(*text, read);
  });
}

}  // namespace kiln::runtime
