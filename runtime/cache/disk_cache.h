#pragma once

#include <atomic>
#include <filesystem>
#include <functional>
#include <string_view>

#include "runtime/support/counters.h"
#include "runtime/support/digest.h"
#include "runtime/support/log.h"
#include "runtime/target/compiler.h"

namespace kiln::runtime {

// Compiled kernels in a directory: a folder for each key, and in it a file for each compiler
// version. A fault of any kind is counted and logged, and never fails a call.
class DiskCache {
 public:
  // An empty path stores nothing.
  DiskCache(std::filesystem::path directory, Counters& counters, const Log& log);

  // Offers each intact variant to `use` until one returns without throwing BinaryRejected.
  bool find(const Digest& key, const std::function<void(std::string_view binary)>& use) const;

  void publish(const Digest& key, const Compiled& compiled) const;

 private:
  std::filesystem::path directory_;
  Counters& counters_;
  const Log& log_;
  mutable std::atomic<bool> warned_unwritable_ = false;
};

}  // namespace kiln::runtime
