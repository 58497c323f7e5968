// Ways to make a cache smaller. All are safe while other processes use it, and throw
// std::system_error if it is not trusted.
#pragma once

#include <cstdint>

#include "runtime/cache/cache_directory.h"

namespace kiln::runtime {

struct Evicted {
  std::uint64_t files = 0;
  std::uint64_t bytes = 0;
  std::uint64_t bytes_left = 0;
};

// For after `added` bytes are written. If the cache has outgrown `max_bytes`, this removes the
// least recently used files, and enough of them that it is long before the next call has to look at
// any.
Evicted make_room(const CacheDirectory& directory, std::uint64_t added, std::uint64_t max_bytes);

// Removes damaged entries and what killed writers left, and then the least recently used files
// until the rest fit `max_bytes`.
Evicted prune(const CacheDirectory& directory, std::uint64_t max_bytes);

// Removes all of Kiln's files.
Evicted clear(const CacheDirectory& directory);

}  // namespace kiln::runtime
