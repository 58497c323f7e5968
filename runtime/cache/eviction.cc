#include "runtime/cache/eviction.h"

#include <chrono>
#include <functional>
#include <system_error>
#include <vector>

namespace kiln::runtime {
namespace {

namespace fs = std::filesystem;
using File = CacheDirectory::File;

// No writer takes this long, so an older temporary file has none.
constexpr std::chrono::hours kAbandonedAfter(1);

bool is_useless(const CacheDirectory& directory, const File& file) {
  if (file.is_temporary) return fs::file_time_type::clock::now() - file.last_used > kAbandonedAfter;
  try {
    directory.read(file.path);
    return false;
  } catch (const LaterFormat&) {
    return false;
  } catch (const Untrusted&) {
    return false;  // Those who trust its owner may want it.
  } catch (const BadEntry&) {
    return true;
  }
}

Evicted shrink(const CacheDirectory& directory, std::uint64_t max_bytes,
               const std::function<bool(const File&)>& must_go) {
  directory.check_trusted();
  Evicted evicted;
  const auto remove = [&](const File& file) {
    CacheDirectory::remove(file);
    ++evicted.files;
    evicted.bytes += file.bytes;
    evicted.bytes_left -= file.bytes;
  };
  std::vector<File> spared;
  for (const File& file : directory.files()) {
    evicted.bytes_left += file.bytes;
    must_go(file) ? remove(file) : spared.push_back(file);
  }
  for (const File& file : spared) {
    if (evicted.bytes_left > max_bytes) remove(file);
  }
  return evicted;
}

}  // namespace

Evicted evict(const CacheDirectory& directory, std::uint64_t max_bytes) {
  return shrink(directory, max_bytes, [](const File&) { return false; });
}

Evicted prune(const CacheDirectory& directory, std::uint64_t max_bytes) {
  return shrink(directory, max_bytes,
                [&](const File& file) { return is_useless(directory, file); });
}

Evicted clear(const CacheDirectory& directory) {
  const Evicted evicted = shrink(directory, 0, [](const File&) { return true; });
  std::error_code ignored;
  fs::remove(directory.lock_file(), ignored);
  return evicted;
}

}  // namespace kiln::runtime
