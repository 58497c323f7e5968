#include "runtime/core/recorder.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <chrono>
#include <optional>
#include <system_error>
#include <utility>

#include "runtime/support/file_lock.h"
#include "runtime/support/files.h"
#include "runtime/support/links.h"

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
  const InputFile input(manifest_);
  const std::string text = input.read(0, input.size());
  // UTF-16, or no manifest at all: a line of ours would spoil it.
  if (text.find('\0') != std::string::npos) throw_file_error("append UTF-8 to", manifest_, EILSEQ);
  if (text.find(line) != std::string::npos) return;
  append_whole(output, (text.empty() || text.ends_with('\n') ? "" : "\n") + line + "\n", manifest_);
}

}  // namespace kiln::runtime
