#pragma once

#include <map>
#include <mutex>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "kiln/runtime.h"
#include "runtime/prewarm/manifest.h"

namespace kiln::runtime {

// The first thing that went wrong with a line of a manifest, for one architecture.
struct Failure {
  int line;
  std::string arch;
  kiln_status status;
  std::string message;
};

// Keeps one for each line and architecture, as a line's kernels tend to fail alike.
class Failures {
 public:
  void add(const Failure& failure);
  std::vector<Failure> in_order() const;

 private:
  std::mutex mutex_;
  std::map<std::pair<int, std::string>, Failure> first_;
};

std::string text_of(const Failure& failure, const Manifest& manifest);

// Throws an Error that lists them all.
void throw_if_any(std::span<const Failure> failures, const Manifest& manifest);

}  // namespace kiln::runtime
