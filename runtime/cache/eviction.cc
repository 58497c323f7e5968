#include "runtime/cache/eviction.h"

#include <chrono>
#include <functional>
#include <system_error>
#include <vector>

#include "runtime/cache/ledger.h"

namespace kiln::runtime {
namespace {

namespace fs = std::filesystem;
using File = CacheDirectory::File;

// No writer takes this long, so an older temporary file has none.
constexpr std::chrono::hours kAbandonedAfter(1);

// A cache is measured once for each such share of its cap that is written.
constexpr std::uint64_t kMeasurementsPerCap = 32;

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

// If it is over `max_bytes`, it is left `room` under.
Evicted shrink(const CacheDirectory& directory, std::uint64_t max_bytes, std::uint64_t room,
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
  if (evicted.bytes_left <= max_bytes) return evicted;
  for (const File& file : spared) {
    // The newest is not given up for mere room.
    if (evicted.bytes_left > max_bytes - (&file == &spared.back() ? 0 : room)) remove(file);
  }
  return evicted;
}

}  // namespace

Evicted make_room(const CacheDirectory& directory, std::uint64_t added, std::uint64_t max_bytes) {
  const std::uint64_t room = max_bytes / kMeasurementsPerCap;
  const std::optional<Ledger> ledger = add_to_ledger(directory.ledger_file(), added);
  if (ledger && ledger->added <= room && ledger->measured <= max_bytes - ledger->added) return {};
  const Evicted evicted = shrink(directory, max_bytes, room, [](const File&) { return false; });
  restart_ledger(directory.ledger_file(), evicted.bytes_left);
  return evicted;
}

Evicted prune(const CacheDirectory& directory, std::uint64_t max_bytes) {
  const Evicted evicted = shrink(directory, max_bytes, 0,
                                 [&](const File& file) { return is_useless(directory, file); });
  // So that the next writer measures. A new one would not be its owner's if root prunes.
  std::error_code ignored;
  fs::remove(directory.ledger_file(), ignored);
  return evicted;
}

Evicted clear(const CacheDirectory& directory) {
  const Evicted evicted = shrink(directory, 0, 0, [](const File&) { return true; });
  std::error_code ignored;
  fs::remove(directory.lock_file(), ignored);
  fs::remove(directory.ledger_file(), ignored);
  return evicted;
}

}  // namespace kiln::runtime
