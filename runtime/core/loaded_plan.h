#pragma once

#include <cstdint>
#include <vector>

#include "codegen/plan.h"
#include "runtime/target/device.h"

namespace kiln::runtime {

// A fallback stands in for the best plan, which was not cached or which the device refused. The
// last resort is a fallback whose call must arrange its arguments to suit it.
enum class Standing : std::uint8_t { kBest, kFallback, kLastResort };

// A plan whose kernels are on a device.
class LoadedPlan {
 public:
  LoadedPlan(codegen::Plan plan, std::vector<const Kernel*> kernels, Standing standing);

  const codegen::Plan& plan() const { return plan_; }

  bool is_fallback() const { return standing_ != Standing::kBest; }
  bool is_last_resort() const { return standing_ == Standing::kLastResort; }

  // Launches each kernel whose grid is not empty, all with the same argument struct.
  void launch(std::int64_t rows, const void* arguments, Stream stream) const;

 private:
  friend class Launcher;

  codegen::Plan plan_;
  std::vector<const Kernel*> kernels_;
  Standing standing_;
};

// The launches of one call: a plan's kernels, in any order and any number of times.
class Launcher {
 public:
  Launcher(const LoadedPlan& plan, Stream stream) : plan_(plan), stream_(stream) {}

  // Null if the plan has no such kernel.
  template <class Role>
  const codegen::Launch* find(Role role) const {
    return find_role(static_cast<int>(role));
  }

  // With a grid for `count` rows, or whatever else the kernel counts.
  template <class Role, class Arguments>
  void launch(Role role, std::int64_t count, const Arguments& arguments) {
    const codegen::Launch& planned = require_role(static_cast<int>(role));
    enqueue(planned, planned.blocks(count), &arguments);
  }

  // For a kernel that only some problems need.
  template <class Role, class Arguments>
  void launch_if_planned(Role role, std::int64_t count, const Arguments& arguments) {
    if (find(role) != nullptr) launch(role, count, arguments);
  }

  // One of the plan's launches, with a grid that the caller has worked out. An empty grid is passed
  // over, and one past CUDA's limit is refused.
  void enqueue(const codegen::Launch& launch, std::int64_t blocks, const void* arguments);

  void enqueue_grid(const codegen::Launch& launch, Grid grid, const void* arguments);

  // In order with the kernels.
  void multiply(const Blas& blas, const BlasGemm& gemm) {
    blas.multiply(gemm, stream_);
    follows_own_kernel_ = false;
  }

 private:
  const codegen::Launch* find_role(int role) const;
  const codegen::Launch& require_role(int role) const;

  const LoadedPlan& plan_;
  Stream stream_;
  bool follows_own_kernel_ = false;
};

}  // namespace kiln::runtime
