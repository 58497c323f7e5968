#pragma once

#include <atomic>
#include <functional>
#include <future>
#include <span>
#include <thread>
#include <vector>

#include "tools/tuner/candidates.h"

namespace kiln::tuner {

// Leaves a kernel where a lab will find it. Several threads call it at once.
using Compile = std::function<void(const codegen::KernelSpec&)>;

// Compiles candidates in order in the background, so that the first are timed while others compile.
class Builder {
 public:
  Builder(std::span<const Candidate> candidates, const Compile& compile, unsigned jobs);
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;
  ~Builder() { abandoned_ = true; }  // Then it waits for those that have begun.

  // Once for each candidate. It throws what compiling threw.
  void wait_for(std::size_t index) { built_[index].get_future().get(); }

 private:
  std::vector<std::promise<void>> built_;
  std::atomic<bool> abandoned_ = false;
  std::jthread thread_;
};

}  // namespace kiln::tuner
