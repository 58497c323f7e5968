#pragma once

#include <filesystem>
#include <mutex>

#include "runtime/core/public_call.h"
#include "runtime/support/log.h"

namespace kiln::runtime {

// Keeps a manifest that has one line for each kind of call, with the sizes of the largest such
// call. Any number of processes may share it.
class Recorder {
 public:
  // An empty path records nothing.
  Recorder(std::filesystem::path manifest, const Log& log);

  bool is_on() const { return !manifest_.empty(); }

  // A failure is logged, and never fails a call.
  void record(const ManifestEntry& entry);

 private:
  void update(const ManifestEntry& entry) const;

  std::filesystem::path manifest_;
  const Log& log_;
  std::mutex mutex_;
};

}  // namespace kiln::runtime
