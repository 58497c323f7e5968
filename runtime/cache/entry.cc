#include "runtime/cache/entry.h"

#include <fmt/format.h>

#include "runtime/support/digest.h"

namespace kiln::runtime {
namespace {

// Every version starts with these two lines, so any release can tell damage from a later format.
constexpr std::string_view kMagic = "KILN-KERNEL";
std::string checksum_of(std::string_view rest) { return Digest::of({rest}).hex(); }

constexpr std::string_view kVersion = "1";

std::string_view take_line(std::string_view& bytes) {
  const std::size_t end = bytes.find('\n');
  if (end == std::string_view::npos) throw BadEntry("is empty or truncated");
  const std::string_view line = bytes.substr(0, end);
  bytes.remove_prefix(end + 1);
  return line;
}

}  // namespace

std::string encode_entry(const Entry& entry) {
  const std::string rest =
      fmt::format("{}\n{}\n{}\n{}", kVersion, entry.key, entry.label, entry.binary);
  return fmt::format("{}\n{}\n{}", kMagic, checksum_of(rest), rest);
}

Entry decode_entry(std::string_view bytes) {
  if (take_line(bytes) != kMagic) throw BadEntry("does not start as an entry does");
  const std::string_view checksum = take_line(bytes);
  if (checksum != checksum_of(bytes)) throw BadEntry("fails its checksum");
  if (take_line(bytes) != kVersion) throw LaterFormat("has the format of a later release");
  Entry entry;
  entry.key = take_line(bytes);
  entry.label = take_line(bytes);
  entry.binary = bytes;
  if (entry.binary.empty()) throw BadEntry("holds no code");
  return entry;
}

}  // namespace kiln::runtime
