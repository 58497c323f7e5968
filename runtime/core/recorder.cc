#include "runtime/core/recorder.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <chrono>
#include <optional>
#include <stdexcept>
#include <system_error>
#include <utility>
#include <vector>

#include "runtime/support/file_lock.h"
#include "runtime/support/files.h"
#include "runtime/support/json_records.h"
#include "runtime/support/links.h"
#include "runtime/support/reject.h"
#include "runtime/support/text.h"

namespace kiln::runtime {
namespace {

constexpr std::chrono::seconds kLockPatience(5);

// A torn line would spoil the whole manifest, so what a full disk cuts short is taken back. It is
// one write, as a second past the process's limit on file sizes would kill it.
void append_whole(const FileDescriptor& file, std::string_view text,
                  const std::filesystem::path& name) {
  const ssize_t written = write(file.get(), text.data(), text.size());
  if (written == std::ssize(text)) return;
  if (written < 0) throw_file_error("write", name);
  if (ftruncate(file.get(), lseek(file.get(), 0, SEEK_CUR) - written) != 0)
    throw_file_error("remove a torn line from", name);
  throw_file_error("write", name, ENOSPC);
}

// The first line that needs the entry's kernels and no others, however it is spaced and ordered.
// Throws std::invalid_argument if `manifest` is not one.
std::optional<ManifestEntry> find_equivalent(std::string_view manifest,
                                             const ManifestEntry& entry) {
  const std::vector<std::string> op = {entry.call.key().at("op")};
  std::optional<ManifestEntry> found;
  for_each_record(manifest, [&](int /*line*/, codegen::Choices record) {
    if (found || record["op"] != op) return;
    codegen::Settings fields;
    codegen::Settings sizes;
    for (const auto& [name, values] : record) {
      if (values.size() != 1) return;
      if (entry.sizes.contains(name)) sizes[name] = values[0];
      if (name != "op" && name != "version" && name != kTypicalRows) fields[name] = values[0];
    }
    if (const auto call = entry.call.equivalent(fields)) found = {*call, sizes};
  });
  return found;
}

double size_of(const ManifestEntry& entry) {
  if (!entry.sizes.contains(kTypicalRows)) return entry.call.size();
  std::int64_t rows = 0;
  codegen::parse(kTypicalRows, entry.sizes.at(kTypicalRows), rows);
  return static_cast<double>(rows);
}

bool is_at(const FileDescriptor& file, const std::filesystem::path& name) {
  struct stat opened{};
  struct stat named{};
  return fstat(file.get(), &opened) != 0 || stat(name.c_str(), &named) != 0 ||
         opened.st_ino == named.st_ino;
}

}  // namespace

Recorder::Recorder(std::filesystem::path manifest, const Log& log)
    : manifest_(std::move(manifest)), log_(log) {}

void Recorder::record(const ManifestEntry& entry) {
  const auto complain = [&](const std::string& fault) {
    log_.warn_once("recording " + entry.call.manifest_line(),
                   fmt::format("{}; it lacks this line: {}", fault, entry.line()));
  };
  try {
    const std::scoped_lock lock(mutex_);
    update(entry);
  } catch (const std::system_error& error) {
    complain(error.what());
  } catch (const std::invalid_argument& fault) {
    complain(fmt::format("cannot append to {}: {}", manifest_.string(), fault.what()));
  }
}

void Recorder::update(const ManifestEntry& entry) const {
  std::optional<FileDescriptor> output;
  std::optional<FileLock> lock;
  // Whoever had the lock may have replaced the file, and the lock is then the old one's.
  while (!output || !is_at(*output, manifest_)) {
    output.emplace(manifest_, O_WRONLY | O_CREAT | O_APPEND | O_NONBLOCK);
    try {
      lock.emplace(target_of(manifest_), 0, kLockPatience);
    } catch (const std::system_error& error) {
      log_.warn_once("recording", fmt::format("{}; it may get a line twice", error.what()));
    }
  }
  auto [text, was_utf16] = read_text(manifest_, Pipes::kRefuse);
  const std::optional<ManifestEntry> listed = find_equivalent(text, entry);
  if (!listed) {
    if (was_utf16) reject("it is in UTF-16, which a line of UTF-8 would spoil");
    const char* const gap = text.empty() || text.ends_with('\n') ? "" : "\n";
    return append_whole(*output, gap + entry.line() + "\n", manifest_);
  }

  // A line that is spelt any other way is someone's own. With no lock, another's could be lost.
  const std::string smaller = listed->line();
  const std::size_t place = text.find(smaller);
  if (place == std::string::npos || !lock || was_utf16 || size_of(entry) <= size_of(*listed))
    return;
  AtomicFile replacement(target_of(manifest_));
  replacement.write(text.replace(place, smaller.size(), entry.line()));
  replacement.commit();
}

}  // namespace kiln::runtime
