#include "runtime/prewarm/document.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <array>
#include <system_error>

#include "codegen/fields.h"
#include "runtime/support/files.h"
#include "runtime/support/reject.h"

namespace kiln::runtime {
namespace {

std::string read_to_end(const std::string& path) {
  const FileDescriptor file(path, O_RDONLY);
  std::string bytes;
  std::array<char, 4096> piece{};
  while (bytes.size() <= kMaxDocumentBytes) {
    const ssize_t count = read(file.get(), piece.data(), piece.size());
    if (count == 0) return bytes;
    if (count < 0 && errno != EINTR) throw_file_error("read", path);
    if (count > 0) bytes.append(piece.data(), static_cast<std::size_t>(count));
  }
  reject("{} is larger than the limit of {} MiB", path, kMaxDocumentBytes >> 20);
}

// PowerShell saves UTF-16. All that means anything in these files is ASCII.
std::string narrowed(std::string bytes) {
  const bool little_endian = bytes.starts_with("\xff\xfe");
  if (!little_endian && !bytes.starts_with("\xfe\xff")) return bytes;
  std::string text;
  for (std::size_t i = 2; i + 1 < bytes.size(); i += 2) {
    const auto low = static_cast<unsigned char>(bytes[little_endian ? i : i + 1]);
    const char high = bytes[little_endian ? i + 1 : i];
    text += high == 0 && low < 0x80 ? static_cast<char>(low) : '?';
  }
  return text;
}

}  // namespace

Document read_document(std::string_view kind, const std::string& source) {
  const std::size_t start = source.find_first_not_of(" \t\r\n");
  if (start == std::string::npos)
    reject("the {} must be a file's name or JSON, but is empty", kind);
  if (source[start] == '{' || source[start] == '[') return {fmt::format("the {}", kind), source};
  try {
    return {source, narrowed(read_to_end(source))};
  } catch (const std::system_error& error) {
    reject("cannot read the {} {}: {}", kind, source, error.code().message());
  }
}

void check_version(std::string_view given, int known) {
  if (given == std::to_string(known)) return;
  codegen::reject_value("version", given,
                        fmt::format("{}; a later format needs a later release of Kiln", known));
}

}  // namespace kiln::runtime
