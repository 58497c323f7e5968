#include "runtime/tuning/table_file.h"

#include <fmt/format.h>

#include <chrono>
#include <stdexcept>
#include <system_error>

#include "runtime/support/file_lock.h"
#include "runtime/support/files.h"
#include "runtime/tuning/table_format.h"

namespace kiln::runtime {
namespace {

namespace fs = std::filesystem;

constexpr std::chrono::minutes kLockPatience(5);

// A server may be another user, whatever the umask of whoever tunes.
constexpr auto kPermissions =
    fs::perms::owner_write | fs::perms::owner_read | fs::perms::group_read | fs::perms::others_read;

[[noreturn]] void refuse(const fs::path& file, std::string_view reason) {
  throw std::invalid_argument(
      fmt::format("cannot use the tuning table {}: {}", file.string(), reason));
}

}  // namespace

TuningTable read_table(const fs::path& file) {
  try {
    const InputFile input(file);
    codegen::require(input.size() <= kMaxTableBytes, "it is larger than the limit of 16 MiB");
    return parse_table(input.read(0, input.size()));
  } catch (const std::system_error& error) {
    refuse(file, error.code().message());
  } catch (const std::invalid_argument& fault) {
    refuse(file, fault.what());
  }
}

TuningTable add_to_table(const fs::path& file, const TuningTable& entries) {
  // A link's target is replaced, and not the link.
  const fs::path target = fs::weakly_canonical(file);
  if (fs::exists(target) && !fs::is_regular_file(target)) refuse(file, "it is not a regular file");
  // The lock has its own file, as each write replaces the table's.
  const FileLock lock(target.string() + ".lock", 0, kLockPatience);
  const bool exists = fs::exists(target);
  TuningTable table = exists ? read_table(file) : TuningTable();
  for (const TuningEntry& entry : entries) merge(table, entry);
  const std::string text = format_table(table);
  if (text.size() > kMaxTableBytes)
    refuse(file, "it would outgrow the limit of 16 MiB, so it is unchanged; start another table");
  AtomicFile output(target);
  output.write(text);
  output.commit(exists ? fs::status(target).permissions() : kPermissions);
  return table;
}

}  // namespace kiln::runtime
