#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <future>
#include <map>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "codegen/plan.h"

namespace kiln::tuner {

// Leaves a kernel where a measurer will find it. Several threads call it at once.
using Compile = std::function<void(const codegen::KernelSpec&)>;

// Compiles a sweep's kernels in the background, each once, so that the device seldom waits for one.
// Its methods are for one thread.
class Builder {
 public:
  Builder(Compile compile, unsigned jobs);
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;
  ~Builder();  // It waits only for the kernels that have begun.

  // Plans are compiled in order, and those that are needed before those that are merely expected.
  void need(const codegen::Plan& plan) { enqueue(plan, needed_); }
  void expect(const codegen::Plan& plan) { enqueue(plan, expected_); }

  // It throws what compiling threw.
  void wait_for(const codegen::Plan& plan);

 private:
  struct Kernel {
    codegen::KernelSpec spec;
    bool has_begun = false;
    std::promise<void> promise = {};
    std::shared_future<void> built = promise.get_future();
  };

  Kernel& kernel_for(const codegen::KernelSpec& spec);
  void enqueue(const codegen::Plan& plan, std::deque<Kernel*>& queue);
  Kernel* take_next(const std::stop_token& stop);  // Null when it is time to stop.
  void work(const std::stop_token& stop);

  Compile compile_;
  std::map<std::string, Kernel> kernels_;  // By source.

  std::mutex mutex_;  // For what follows, and for has_begun.
  std::condition_variable_any has_work_;
  std::deque<Kernel*> needed_;
  std::deque<Kernel*> expected_;
  std::vector<std::jthread> threads_;
};

}  // namespace kiln::tuner
