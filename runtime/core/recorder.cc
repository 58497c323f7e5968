#include "runtime/core/recorder.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <chrono>
#include <optional>
#include <stdexcept>
#include <system_error>
#include <utility>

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

// However it is spaced and ordered. Throws std::invalid_argument if `manifest` is not one.
bool lists(std::string_view manifest, std::string_view line) {
  codegen::Choices wanted;
  for_each_record(line, [&](int, codegen::Choices record) { wanted = std::move(record); });
  bool found = false;
  for_each_record(manifest,
                  [&](int, const codegen::Choices& record) { found |= record == wanted; });
  return found;
}

}  // namespace

Recorder::Recorder(std::filesystem::path manifest, const Log& log)
    : manifest_(std::move(manifest)), log_(log) {}

void Recorder::record(const codegen::AnyProblem& problem) {
  if (manifest_.empty()) return;
  const std::string line = problem.manifest_line();
  if (const std::scoped_lock lock(mutex_); !recorded_.insert(line).second) return;
  try {
    append_if_absent(line);
  } catch (const std::system_error& error) {
    log_.warn(fmt::format("{}; it lacks this line: {}", error.what(), line));
  } catch (const std::invalid_argument& fault) {
    log_.warn(fmt::format("cannot append to {}: {}; it lacks this line: {}", manifest_.string(),
                          fault.what(), line));
  }
}

void Recorder::append_if_absent(const std::string& line) const {
  const FileDescriptor output(manifest_, O_WRONLY | O_CREAT | O_APPEND | O_NONBLOCK);
  std::optional<FileLock> lock;
  try {
    lock.emplace(target_of(manifest_), 0, kLockPatience);
  } catch (const std::system_error& error) {
    log_.warn_once("recording", fmt::format("{}; it may get a line twice", error.what()));
  }
  const auto [text, was_utf16] = read_text(manifest_, Pipes::kRefuse);
  if (lists(text, line)) return;
  if (was_utf16) reject("it is in UTF-16, which a line of UTF-8 would spoil");
  append_whole(output, (text.empty() || text.ends_with('\n') ? "" : "\n") + line + "\n", manifest_);
}

}  // namespace kiln::runtime
