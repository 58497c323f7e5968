#include "runtime/support/files.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <random>
#include <system_error>
#include <utility>

namespace kiln::runtime {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void fail(std::string_view action, const fs::path& path, int code = errno) {
  throw std::system_error(code, std::generic_category(),
                          fmt::format("cannot {} {}", action, path.string()));
}

// Random, because containers that share a directory share process ids too.
fs::path temporary_beside(const fs::path& path) {
  std::random_device random;
  return path.parent_path() / fmt::format(".kiln-{:08x}{:08x}.tmp", random(), random());
}

// The caller knows the file by its final name, so a failure gives that one.
FileDescriptor create_temporary(const fs::path& temporary, const fs::path& path) {
  try {
    return {temporary, O_WRONLY | O_CREAT | O_EXCL};
  } catch (const std::system_error& error) {
    fail("write", path, error.code().value());
  }
}

}  // namespace

FileDescriptor::FileDescriptor(const fs::path& path, int flags)
    : descriptor_(open(path.c_str(), flags | O_CLOEXEC, S_IRUSR | S_IWUSR | S_IRGRP | S_IROTH)) {
  if (descriptor_ < 0) fail("open", path);
}

FileDescriptor::~FileDescriptor() { close(descriptor_); }

InputFile::InputFile(fs::path path) : path_(std::move(path)), file_(path_, O_RDONLY | O_NONBLOCK) {
  struct stat status{};
  if (fstat(file_.get(), &status) != 0) fail("read", path_);
  if (!S_ISREG(status.st_mode)) fail("read", path_, S_ISDIR(status.st_mode) ? EISDIR : ESPIPE);
  size_ = static_cast<std::size_t>(status.st_size);
}

void InputFile::read(std::size_t offset, void* destination, std::size_t bytes) const {
  for (std::size_t done = 0; done < bytes;) {
    const ssize_t count = pread(file_.get(), static_cast<char*>(destination) + done, bytes - done,
                                static_cast<off_t>(offset + done));
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) fail("read", path_, count == 0 ? ENODATA : errno);
    done += static_cast<std::size_t>(count);
  }
}

std::string InputFile::read(std::size_t offset, std::size_t bytes) const {
  std::string contents(bytes, '\0');
  read(offset, contents.data(), bytes);
  return contents;
}

AtomicFile::AtomicFile(fs::path path)
    : path_(std::move(path)),
      temporary_(temporary_beside(path_)),
      file_(create_temporary(temporary_, path_)) {}

AtomicFile::~AtomicFile() {
  if (!committed_) unlink(temporary_.c_str());
}

void AtomicFile::write(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = ::write(file_.get(), bytes.data(), bytes.size());
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail("write", path_);
    bytes.remove_prefix(static_cast<std::size_t>(count));
  }
}

void AtomicFile::commit() {
  if (fsync(file_.get()) != 0 || rename(temporary_.c_str(), path_.c_str()) != 0)
    fail("write", path_);
  committed_ = true;
}

TemporaryDirectory::TemporaryDirectory() {
  std::string name = fs::temp_directory_path() / "kiln-XXXXXX";
  if (mkdtemp(name.data()) == nullptr) fail("create", name);
  path_ = name;
}

TemporaryDirectory::~TemporaryDirectory() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

}  // namespace kiln::runtime
