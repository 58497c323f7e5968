#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <mutex>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/cache/cache_directory.h"
#include "runtime/cache/recipe.h"
#include "runtime/support/counters.h"
#include "runtime/support/file_lock.h"
#include "runtime/support/log.h"

namespace kiln::runtime {

// Compiled kernels in read-only layers, and then in a writable one.
class DiskCache {
 public:
  struct Settings {
    std::vector<std::filesystem::path> read_only;
    std::filesystem::path writable;  // Empty stores nothing.
    std::uint64_t max_bytes;
    std::chrono::milliseconds lock_patience;
    Trust trust;
    bool is_personal;  // The writable layer is not meant for other users.
  };

  using Use = std::function<void(std::string_view binary)>;

  DiskCache(Settings settings, Counters& counters, const Log& log);

  // Offers each intact variant to `use` until one returns without throwing BinaryRejected. With a
  // `compiler`, it passes over those that cannot stand for that one's. A fault is counted and
  // logged, and is otherwise a miss.
  bool find(const Digest& key, const Use& use, const Compiler* compiler = nullptr);

  // Whether find() would have anything to offer. It counts and logs nothing.
  bool holds(const Digest& key, const Compiler* compiler = nullptr);

  // The first fault that find() would meet, or nothing. It counts and logs nothing.
  std::string fault_of(const Digest& key);

  // Throws std::system_error if nothing can be published.
  void check_writable() const;

  // Waits for any other process that is building this kernel. A lock only saves work, so this
  // returns null if there is none to be had.
  std::unique_ptr<FileLock> lock(const Digest& key);

  // Evicts older entries to make room. Throws std::system_error.
  void publish(const Recipe& recipe, const Compiled& compiled);

  // Publishes a copy of what only a read-only layer holds. Throws std::system_error.
  void copy_from_read_only(const Recipe& recipe);

  // The directories that are searched, for messages.
  std::string describe() const;

 private:
  using Complain = std::function<void(const std::string& fault)>;

  CacheDirectory open(const std::filesystem::path& layer) const;
  // `take` returns whether it has taken a file's binary.
  using Take = std::function<bool(const std::filesystem::path& file, std::string_view binary)>;
  bool search(std::span<const std::filesystem::path> layers, const Digest& key, const Take& take,
              const Complain& complain, const Compiler* compiler);
  Take offering_to(const Use& use);
  bool offer(std::string_view binary, const Use& use);

  Settings settings_;
  std::vector<std::filesystem::path> layers_;
  Counters& counters_;
  const Log& log_;
  std::atomic<bool> locks_work_ = true;

  std::mutex rejected_mutex_;
  std::set<std::string> rejected_;  // Digests of binaries that a device has refused.

  std::mutex eviction_mutex_;  // So that threads do not all measure the directory at once.
};

}  // namespace kiln::runtime
