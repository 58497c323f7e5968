#pragma once

#include <vector>

#include "codegen/any_problem.h"
#include "codegen/plan.h"
#include "runtime/core/loaded_plan.h"
#include "runtime/core/services.h"
#include "runtime/support/once_map.h"
#include "runtime/target/device.h"

namespace kiln::runtime {

// Puts kernels on one device, each once, and finds the best plan whose kernels can be had.
class PlanLoader {
 public:
  struct Choice {
    codegen::Plan plan;
    std::vector<const Kernel*> kernels;
    Standing standing;
  };

  PlanLoader(Device& device, Services& services)
      : device_(device),
        services_(services),
        profile_(device.profile().with(services.options.gemm)) {}

  const codegen::DeviceProfile& profile() const { return profile_; }

  // If it may compile, that is the best plan that the device accepts. If not, it is the best that
  // is cached, and with none this throws KILN_NOT_CACHED or KILN_NOT_READY.
  Choice choose(const codegen::AnyProblem& problem, Jit jit);

  // Compiles the kernel if no cache holds it.
  const Kernel& build(const codegen::KernelSpec& spec);

 private:
  class Search;

  Recipe recipe_for(const codegen::KernelSpec& spec) const;

  // Null if no cache holds it.
  const Kernel* find(const codegen::KernelSpec& spec, const Recipe& recipe);

  // For a kernel that find() has just missed.
  const Kernel& compile(const codegen::KernelSpec& spec, const Recipe& recipe);

  Device& device_;
  Services& services_;
  const codegen::DeviceProfile profile_;
  OnceMap<Digest, Kernel, Digest::Hash> kernels_;
};

}  // namespace kiln::runtime
