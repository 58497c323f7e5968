#pragma once

#include <cstdint>

#include "runtime/executor.h"
#include "templates/gemm/arguments.h"

namespace kiln::runtime {

// Launches a plan's kernels by their roles, in any order and any number of times.
class Launcher {
 public:
  // Products take the two `paces` in turn. A kernel ahead of them must zero the first.
  Launcher(const LoadedPlan& plan, const Device& device, Stream stream, device::PaceCounters* paces)
      : plan_(plan), device_(device), stream_(stream), pace_(paces), next_pace_(paces + 1) {}

  // For a plan that never calls multiply().
  Launcher(const LoadedPlan& plan, const Device& device, Stream stream)
      : plan_(plan), device_(device), stream_(stream) {}

  // Null if the plan has no such kernel.
  template <class Role>
  const codegen::Launch* find(Role role) const {
    return find_role(static_cast<int>(role));
  }

  // With a grid for `count` rows, or whatever else the kernel counts. A role that the plan lacks
  // is not needed for its problem, and is passed over.
  template <class Role, class Arguments>
  void launch(Role role, std::int64_t count, const Arguments& arguments) {
    if (const codegen::Launch* found = find(role))
      enqueue(*found, found->blocks(count), &arguments);
  }

  // Fills in the tensor maps, the number of workers and their pace.
  template <class Role, class Epilogue>
  void multiply(Role role, const device::ProductArguments& product, const Epilogue& epilogue) {
    const codegen::Launch* found = find(role);
    if (found == nullptr) return;
    device::ProductWith<Epilogue> arguments{product, epilogue};
    complete(*found, arguments.product);
    enqueue(*found, std::int64_t{arguments.product.workers} * found->blocks_per_group, &arguments);
  }

  // With a grid that the caller has worked out. An empty one is passed over.
  void enqueue(const codegen::Launch& launch, std::int64_t blocks, const void* arguments);

 private:
  const codegen::Launch* find_role(int role) const;
  void complete(const codegen::Launch& launch, device::ProductArguments& product);

  const LoadedPlan& plan_;
  const Device& device_;
  Stream stream_;
  device::PaceCounters* pace_ = nullptr;
  device::PaceCounters* next_pace_ = nullptr;
  bool follows_own_kernel_ = false;
};

}  // namespace kiln::runtime
