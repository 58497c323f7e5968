// Reading and writing whole files. Failures are std::system_error, and name the file.
#pragma once

#include <sys/stat.h>

#include <cerrno>
#include <cstddef>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace kiln::runtime {

// The extended attribute that holds a file's POSIX access control list.
inline constexpr const char* kAccessList = "system.posix_acl_access";

// "cannot `action` `path`", and the reason.
[[noreturn]] void throw_file_error(std::string_view action, const std::filesystem::path& path,
                                   int code = errno);

class FileDescriptor {
 public:
  static constexpr mode_t kUsualMode = 0644;

  // The arguments of open(2).
  FileDescriptor(const std::filesystem::path& path, int flags, mode_t mode = kUsualMode);
  FileDescriptor(const FileDescriptor&) = delete;
  FileDescriptor& operator=(const FileDescriptor&) = delete;
  ~FileDescriptor();

  int get() const { return descriptor_; }

  // `path` names the file in an error.
  void write(std::string_view bytes, const std::filesystem::path& path) const;

 private:
  int descriptor_;
};

// A regular file open for reading. Anything else, such as a pipe that would block, is refused.
class InputFile {
 public:
  explicit InputFile(std::filesystem::path path);

  std::size_t size() const { return static_cast<std::size_t>(status_.st_size); }
  const struct stat& status() const { return status_; }

  // Throws if the file ends before `bytes` are read.
  void read(std::size_t offset, void* destination, std::size_t bytes) const;
  std::string read(std::size_t offset, std::size_t bytes) const;

 private:
  std::filesystem::path path_;
  FileDescriptor file_;
  struct stat status_{};
};

// Readers see the old file or the whole new one. Without commit() nothing is left behind, even by a
// killed process if the file system has unnamed files.
class AtomicFile {
 public:
  // Without a `mode`, it keeps the mode, the access list and if possible the owner and group of the
  // file that it replaces. If there is none, the umask decides.
  explicit AtomicFile(std::filesystem::path path, std::optional<mode_t> mode = {});
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  // Whether this is a name that a killed process may have left.
  static bool is_temporary(const std::filesystem::path& path);

  void write(std::string_view bytes) { file_->write(bytes, path_); }

  void commit();

 private:
  bool link_to(const std::filesystem::path& name) const;

  std::filesystem::path path_;
  std::filesystem::path temporary_;  // Empty while the file has no such name.
  std::optional<FileDescriptor> file_;
};

// A new, private directory, which is removed with all that it holds.
class TemporaryDirectory {
 public:
  TemporaryDirectory();
  TemporaryDirectory(const TemporaryDirectory&) = delete;
  TemporaryDirectory& operator=(const TemporaryDirectory&) = delete;
  ~TemporaryDirectory();

  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

}  // namespace kiln::runtime
