#include "runtime/cache/cache_directory.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <fnmatch.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <system_error>

#include "runtime/support/digest.h"
#include "runtime/support/files.h"

namespace kiln::runtime {
namespace {

namespace fs = std::filesystem;

constexpr mode_t kFileMode = 0644;
constexpr mode_t kFolderMode = 0755;

bool anyone_can_write(const fs::path& path) {
  struct stat status{};
  return stat(path.c_str(), &status) == 0 && S_ISDIR(status.st_mode) &&
         (status.st_mode & S_IWOTH) != 0;
}

// Without the sticky bit, anyone who can write to a folder can swap what is in it for their own.
bool anyone_can_replace(const fs::path& given) {
  std::error_code error;
  for (fs::path path = fs::weakly_canonical(given, error); path.has_relative_path();) {
    path = path.parent_path();
    struct stat status{};
    if (stat(path.c_str(), &status) == 0 && (status.st_mode & (S_IWOTH | S_ISVTX)) == S_IWOTH)
      return true;
  }
  return false;
}

bool is_key(const std::string& name) {
  return name.size() == Digest().hex().size() &&
         name.find_first_not_of("0123456789abcdef") == std::string::npos;
}

// By name, as a damaged entry may hold anything.
bool is_variant(const fs::path& path) {
  return fnmatch("*-[0-9]*.kernel", path.filename().c_str(), FNM_PERIOD) == 0;
}

// Nothing if the folder is absent, and another process may be removing it.
std::vector<fs::directory_entry> children_of(const fs::path& folder) {
  std::vector<fs::directory_entry> children;
  std::error_code error;
  for (fs::directory_iterator it(folder, error), end; !error && it != end; it.increment(error)) {
    children.push_back(*it);
  }
  return children;
}

void make_folders(const fs::path& path) {
  std::error_code error;
  if (path.empty() || fs::is_directory(path, error)) return;
  if (path.has_relative_path()) make_folders(path.parent_path());
  if (mkdir(path.c_str(), kFolderMode) == 0) {
    chmod(path.c_str(), kFolderMode);
  } else if (const int code = errno; !fs::is_directory(path, error)) {
    throw_file_error("create", path, code == EEXIST ? ENOTDIR : code);
  }
}

}  // namespace

CacheDirectory::CacheDirectory(const fs::path& given)
    : path_(given), is_private_folder_(anyone_can_write(given)) {
  if (is_private_folder_) path_ /= fmt::format("kiln-{}", geteuid());
}

// Someone else may have taken the private folder's name first.
bool CacheDirectory::is_trusted() const {
  struct stat status{};
  return !is_private_folder_ || (lstat(path_.c_str(), &status) == 0 && S_ISDIR(status.st_mode) &&
                                 status.st_uid == geteuid() && (status.st_mode & S_IWOTH) == 0);
}

std::vector<fs::path> CacheDirectory::variants(const std::string& key) const {
  std::vector<fs::path> paths;
  for (const fs::directory_entry& child : children_of(path_ / key)) {
    if (is_variant(child.path())) paths.push_back(child.path());
  }
  std::sort(paths.rbegin(), paths.rend());
  return paths;
}

Entry CacheDirectory::read(const fs::path& file) const try {
  // The open file is what is checked, as its name may lead elsewhere a moment later.
  const InputFile input(file);
  const uid_t owner = input.status().st_uid;
  const bool is_planted =
      owner != geteuid() && (is_private_folder_ || (owner != 0 && anyone_can_replace(path_)));
  if ((input.status().st_mode & S_IWOTH) != 0 || anyone_can_write(file.parent_path()) ||
      !is_trusted() || is_planted) {
    throw BadEntry("can be written by other users");
  }
  if (input.size() > kMaxEntryBytes) throw BadEntry("is too large to be an entry");
  Entry entry = decode_entry(input.read(0, input.size()));
  if (entry.key != file.parent_path().filename()) throw BadEntry("is another kernel's entry");
  return entry;
} catch (const std::system_error& error) {
  throw BadEntry(fmt::format("cannot be read: {}", error.code().message()));
}

void CacheDirectory::create() const {
  make_folders(path_);
  if (!is_trusted()) throw_file_error("trust the owner or the permissions of", path_, EPERM);
  if (access(path_.c_str(), W_OK) != 0) throw_file_error("write to", path_);
  if (mknod(lock_file().c_str(), S_IFREG | kFileMode, 0) == 0)
    chmod(lock_file().c_str(), kFileMode);
}

std::uint64_t CacheDirectory::write(const Entry& entry, std::string_view variant) const {
  create();
  const fs::path folder = path_ / entry.key;
  make_folders(folder);
  // Nothing in it could be read back. So it is closed, and what others may have left there goes.
  if (anyone_can_write(folder)) {
    std::error_code error;
    if (!fs::is_symlink(folder, error) && chmod(folder.c_str(), kFolderMode) == 0) {
      for (const fs::path& planted : variants(entry.key)) fs::remove(planted, error);
    }
    if (anyone_can_write(folder)) throw_file_error("trust the permissions of", folder, EPERM);
  }
  AtomicFile file(folder / fmt::format("{}.kernel", variant), kFileMode);
  const std::string bytes = encode_entry(entry);
  file.write(bytes);
  file.commit();
  return bytes.size();
}

std::vector<CacheDirectory::File> CacheDirectory::files() const {
  std::vector<File> found;
  if (!is_trusted()) return found;
  std::error_code error;
  for (const fs::directory_entry& folder : children_of(path_)) {
    if (!is_key(folder.path().filename()) || folder.is_symlink(error)) continue;
    for (const fs::directory_entry& child : children_of(folder)) {
      const bool is_temporary = AtomicFile::is_temporary(child);
      if (!(is_temporary || is_variant(child)) || child.is_symlink(error)) continue;
      const std::uint64_t bytes = child.file_size(error);  // Fails for all but a regular file.
      if (!error) found.push_back({child, bytes, child.last_write_time(error), is_temporary});
    }
  }
  std::ranges::sort(found, {}, &File::last_used);
  return found;
}

void CacheDirectory::remove(const File& file) {
  if (unlink(file.path.c_str()) != 0 && errno != ENOENT) throw_file_error("remove", file.path);
  rmdir(file.path.parent_path().c_str());
}

}  // namespace kiln::runtime
