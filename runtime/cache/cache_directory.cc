#include "runtime/cache/cache_directory.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <fnmatch.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <system_error>
#include <utility>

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

void refuse_if(const std::string& objection) {
  if (!objection.empty()) throw std::system_error(EPERM, std::generic_category(), objection);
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

void make_folders(const fs::path& path, bool follows_umask = false) {
  std::error_code error;
  if (path.empty() || fs::is_directory(path, error)) return;
  if (path.has_relative_path()) make_folders(path.parent_path(), follows_umask);
  if (mkdir(path.c_str(), kFolderMode) == 0) {
    if (!follows_umask) chmod(path.c_str(), kFolderMode);
  } else if (const int code = errno; !fs::is_directory(path, error)) {
    throw_file_error("create", path, code == EEXIST ? ENOTDIR : code);
  }
}

}  // namespace

CacheDirectory::CacheDirectory(const fs::path& given, Trust trust, bool is_personal)
    : path_(given),
      trust_(std::move(trust)),
      is_private_folder_(anyone_can_write(given)),
      is_personal_(is_personal) {
  if (is_private_folder_) path_ /= fmt::format("kiln-{}", geteuid());
}

// A group may write to the layer itself, as to a shared volume, since each entry is checked.
std::string CacheDirectory::objection() const {
  if (!is_private_folder_) return trust_.objection_to_owners(path_);
  if (std::error_code absent; fs::is_symlink(path_, absent))
    return fmt::format("{} is a link in a folder that anyone can write to", path_.string());
  return trust_.objection_to(path_);
}

std::string CacheDirectory::objection_to(const fs::path& file) const {
  const std::string to_layer = objection();
  return to_layer.empty() ? trust_.objection_to(file) : to_layer;
}

void CacheDirectory::check_trusted() const { refuse_if(objection()); }

std::vector<fs::path> CacheDirectory::variants(const std::string& key) const {
  std::vector<fs::path> paths;
  for (const fs::directory_entry& child : children_of(path_ / key)) {
    if (is_variant(child.path())) paths.push_back(child.path());
  }
  std::sort(paths.rbegin(), paths.rend());
  return paths;
}

Entry CacheDirectory::read(const fs::path& file) const try {
  const InputFile input(file);
  std::string reason = objection_to(file.parent_path());
  if (reason.empty()) reason = trust_.objection_to(file, input.status());
  if (!reason.empty()) throw Untrusted("is not trusted: " + reason);
  if (input.size() > kMaxEntryBytes) throw BadEntry("is too large to be an entry");
  Entry entry = decode_entry(input.read(0, input.size()));
  if (entry.key != file.parent_path().filename()) throw BadEntry("is another kernel's entry");
  return entry;
} catch (const std::system_error& error) {
  throw BadEntry(fmt::format("cannot be read: {}", error.code().message()));
}

void CacheDirectory::create() const {
  check_trusted();  // Before a stranger's link is followed.
  make_folders(path_, is_personal_);
  check_trusted();  // Someone else may just have made it.
  if (access(path_.c_str(), W_OK) != 0) throw_file_error("write to", path_);
  if (mknod(lock_file().c_str(), S_IFREG | kFileMode, 0) == 0)
    chmod(lock_file().c_str(), kFileMode);
}

std::uint64_t CacheDirectory::write(const Entry& entry, std::string_view variant) const {
  create();
  const fs::path folder = path_ / entry.key;
  refuse_if(trust_.objection_to_owners(folder));
  make_folders(folder);
  // Nothing in it could be read back, so it is closed. What others left there is still theirs.
  if (std::error_code error; !trust_.objection_to(folder).empty() && !fs::is_symlink(folder, error))
    chmod(folder.c_str(), kFolderMode);
  refuse_if(trust_.objection_to(folder));
  AtomicFile file(folder / fmt::format("{}.kernel", variant), kFileMode);
  const std::string bytes = encode_entry(entry);
  file.write(bytes);
  file.commit();
  return bytes.size();
}

std::vector<CacheDirectory::File> CacheDirectory::files(Links links) const {
  std::vector<File> found;
  std::error_code error;
  const auto is_skipped = [&](const fs::directory_entry& entry) {
    return links == Links::kSkip && entry.is_symlink(error);
  };
  for (const fs::directory_entry& folder : children_of(path_)) {
    if (!is_key(folder.path().filename()) || is_skipped(folder)) continue;
    for (const fs::directory_entry& child : children_of(folder)) {
      const bool is_temporary = AtomicFile::is_temporary(child);
      if (!(is_temporary || is_variant(child)) || is_skipped(child)) continue;
      const std::uint64_t bytes = child.file_size(error);  // Fails for all but a regular file.
      if (!error) {
        found.push_back({child, bytes, child.last_write_time(error), is_temporary});
      } else if (child.is_symlink(error)) {
        found.push_back({child, 0, {}, is_temporary});
      }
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
