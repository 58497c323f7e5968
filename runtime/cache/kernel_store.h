#pragma once

#include <memory>
#include <string>

#include "runtime/cache/disk_cache.h"
#include "runtime/support/once_map.h"

namespace kiln::runtime {

// The binaries of kernels, from disk or from a compiler. It needs no device.
class KernelStore {
 public:
  KernelStore(DiskCache::Settings settings, Counters& counters, const Log& log);

  DiskCache& disk() { return disk_; }

  // Passes the binary to `use`, if there is one. It never waits for a compiler. If `use` throws
  // BinaryRejected for a binary from disk, that is a miss.
  bool find(const Recipe& recipe, const DiskCache::Use& use);

  // Gives find() something to offer. Threads and processes that want the same kernel wait for the
  // one that compiles it. The binary stays in memory, so no fault of the disk's can fail this.
  void build(const Recipe& recipe);

  // Leaves the binary on disk, and only there. Throws std::system_error if it cannot.
  void prebuild(const Recipe& recipe);

 private:
  Compiled compile(const Recipe& recipe);

  DiskCache disk_;
  Counters& counters_;
  const Log& log_;
  OnceMap<Digest, std::string, Digest::Hash> built_;
};

}  // namespace kiln::runtime
