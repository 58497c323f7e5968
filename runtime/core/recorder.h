#pragma once

#include <filesystem>
#include <mutex>
#include <set>
#include <string>

#include "codegen/any_problem.h"
#include "runtime/support/log.h"

namespace kiln::runtime {

// Appends problems to a manifest that does not list them yet. Any number of processes may share it.
class Recorder {
 public:
  // An empty path records nothing.
  Recorder(std::filesystem::path manifest, const Log& log);

  // A failure is logged, and never fails a call.
  void record(const codegen::AnyProblem& problem);

 private:
  void append_if_absent(const std::string& line) const;

  std::filesystem::path manifest_;
  const Log& log_;
  std::mutex mutex_;
  std::set<std::string> recorded_;
};

}  // namespace kiln::runtime
