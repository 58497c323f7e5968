#pragma once

#include <cstdint>
#include <vector>

#include "codegen/plan.h"
#include "runtime/target/device.h"

namespace kiln::runtime {

// A plan whose kernels are on a device.
class LoadedPlan {
 public:
  LoadedPlan(codegen::Plan plan, std::vector<const Kernel*> kernels, bool is_fallback);

  const codegen::Plan& plan() const { return plan_; }

  // Whether it stands in for the best plan, which was not cached or which the device refused.
  bool is_fallback() const { return is_fallback_; }

  // Launches each kernel whose grid is not empty, all with the same argument struct.
  void launch(std::int64_t rows, const void* arguments, Stream stream) const;

 private:
  friend class KernelSequence;

  codegen::Plan plan_;
  std::vector<const Kernel*> kernels_;
  bool is_fallback_;
};

// The launches of one call: a plan's kernels, in any order and any number of times.
class KernelSequence {
 public:
  KernelSequence(const LoadedPlan& plan, Stream stream) : plan_(plan), stream_(stream) {}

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

  // One of the plan's launches, with a grid that the caller has worked out. An empty grid is passed
  // over.
  void enqueue(const codegen::Launch& launch, std::int64_t blocks, const void* arguments);

 private:
  const codegen::Launch* find_role(int role) const;

  const LoadedPlan& plan_;
  Stream stream_;
  bool follows_own_kernel_ = false;
};

}  // namespace kiln::runtime
