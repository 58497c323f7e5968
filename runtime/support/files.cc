#include "runtime/support/files.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <linux/limits.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <random>
#include <system_error>
#include <utility>

namespace kiln::runtime {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kTemporaryPrefix = ".kiln-";
constexpr std::string_view kTemporaryExtension = ".tmp";

// The only way to name an unnamed file without privileges.
constexpr const char* kOpenFiles = "/proc/self/fd";

// Random, because containers that share a directory share process ids too.
fs::path temporary_beside(const fs::path& path) {
  std::random_device random;
  return path.parent_path() /
         fmt::format("{}{:08x}{:08x}{}", kTemporaryPrefix, random(), random(), kTemporaryExtension);
}

// Returns errno.
int try_open(std::optional<FileDescriptor>& file, const fs::path& path, int flags, mode_t mode) {
  try {
    file.emplace(path, flags, mode);
    return 0;
  } catch (const std::system_error& error) {
    return error.code().value();
  }
}

// A file system that has no owners or permissions refuses these, and is no worse for it.
void copy_access(const fs::path& from, const struct stat& status, const FileDescriptor& to) {
  const bool has_group = fchown(to.get(), status.st_uid, status.st_gid) == 0 ||
                         fchown(to.get(), static_cast<uid_t>(-1), status.st_gid) == 0;
  std::string list(XATTR_SIZE_MAX, '\0');
  if (const ssize_t bytes = getxattr(from.c_str(), kAccessList, list.data(), list.size());
      bytes > 0) {
    fsetxattr(to.get(), kAccessList, list.data(), static_cast<std::size_t>(bytes), 0);
  } else {
    fremovexattr(to.get(), kAccessList);  // The folder may have given it one.
  }
  mode_t mode = status.st_mode & ACCESSPERMS;
  // What was granted to one group must not pass to another, which gets no more than everyone has.
  if (!has_group) mode &= ~S_IRWXG | (mode << 3);
  fchmod(to.get(), mode);
}

}  // namespace

void throw_file_error(std::string_view action, const fs::path& path, int code) {
  throw std::system_error(code, std::generic_category(),
                          fmt::format("cannot {} {}", action, path.string()));
}

FileDescriptor::FileDescriptor(const fs::path& path, int flags, mode_t mode)
    : descriptor_(open(path.c_str(), flags | O_CLOEXEC, mode)) {
  if (descriptor_ < 0) throw_file_error("open", path);
}

FileDescriptor::~FileDescriptor() { close(descriptor_); }

void FileDescriptor::write(std::string_view bytes, const fs::path& path) const {
  while (!bytes.empty()) {
    const ssize_t count = ::write(descriptor_, bytes.data(), bytes.size());
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) throw_file_error("write", path);
    bytes.remove_prefix(static_cast<std::size_t>(count));
  }
}

InputFile::InputFile(fs::path path) : path_(std::move(path)), file_(path_, O_RDONLY | O_NONBLOCK) {
  if (fstat(file_.get(), &status_) != 0) throw_file_error("read", path_);
  if (!S_ISREG(status_.st_mode))
    throw_file_error("read", path_, S_ISDIR(status_.st_mode) ? EISDIR : ESPIPE);
}

void InputFile::read(std::size_t offset, void* destination, std::size_t bytes) const {
  for (std::size_t done = 0; done < bytes;) {
    const ssize_t count = pread(file_.get(), static_cast<char*>(destination) + done, bytes - done,
                                static_cast<off_t>(offset + done));
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) throw_file_error("read", path_, count == 0 ? ENODATA : errno);
    done += static_cast<std::size_t>(count);
  }
}

std::string InputFile::read(std::size_t offset, std::size_t bytes) const {
  std::string contents(bytes, '\0');
  read(offset, contents.data(), bytes);
  return contents;
}

AtomicFile::AtomicFile(fs::path path, std::optional<mode_t> mode) : path_(std::move(path)) {
  struct stat old{};
  const bool replaces = stat(path_.c_str(), &old) == 0;
  const mode_t at_first = replaces ? S_IRUSR | S_IWUSR : FileDescriptor::kUsualMode;
  const fs::path folder = path_.has_parent_path() ? path_.parent_path() : ".";
  if (access(kOpenFiles, X_OK) != 0 ||
      try_open(file_, folder, O_WRONLY | O_TMPFILE, at_first) != 0) {
    temporary_ = temporary_beside(path_);
    const int error = try_open(file_, temporary_, O_WRONLY | O_CREAT | O_EXCL, at_first);
    // The caller knows the file by its final name, so a failure gives that one.
    if (error != 0) throw_file_error("write", path_, error);
  }
  if (mode) {
    fchmod(file_->get(), *mode);
  } else if (replaces) {
    copy_access(path_, old, *file_);
  }
}

AtomicFile::~AtomicFile() {
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

bool AtomicFile::is_temporary(const fs::path& path) {
  return path.filename().string().starts_with(kTemporaryPrefix) &&
         path.extension() == kTemporaryExtension;
}

bool AtomicFile::link_to(const fs::path& name) const {
  const std::string self = fmt::format("{}/{}", kOpenFiles, file_->get());
  return linkat(AT_FDCWD, self.c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW) == 0;
}

void AtomicFile::commit() {
  if (fsync(file_->get()) != 0) throw_file_error("write", path_);
  if (temporary_.empty()) {
    if (link_to(path_)) return;
    // A link cannot replace a file, as a rename can.
    temporary_ = temporary_beside(path_);
    if (!link_to(temporary_)) throw_file_error("write", path_);
  }
  if (rename(temporary_.c_str(), path_.c_str()) != 0) throw_file_error("write", path_);
  temporary_.clear();
}

TemporaryDirectory::TemporaryDirectory() {
  std::string name = fs::temp_directory_path() / "kiln-XXXXXX";
  if (mkdtemp(name.data()) == nullptr) throw_file_error("create", name);
  path_ = name;
}

TemporaryDirectory::~TemporaryDirectory() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

}  // namespace kiln::runtime
