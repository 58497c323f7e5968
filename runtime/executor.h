#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "codegen/fields.h"
#include "codegen/plan.h"
#include "runtime/cache/kernel_store.h"
#include "runtime/support/once_map.h"
#include "runtime/target/device.h"

namespace kiln::runtime {

// A plan whose kernels are on a device.
class LoadedPlan {
 public:
  LoadedPlan(codegen::Plan plan, std::vector<const Kernel*> kernels);

  const codegen::Plan& plan() const { return plan_; }

  // Launches each kernel whose grid is not empty, all with the same argument struct.
  void launch(std::int64_t rows, const void* arguments, Stream stream) const;

 private:
  codegen::Plan plan_;
  std::vector<const Kernel*> kernels_;
};

// One device with its memory caches: of plans by problem, and of kernels by source.
class Executor {
 public:
  struct Services {
    const KernelStore& store;
    const codegen::Settings& config;  // Overrides the planner's choices.
    Counters& counters;
    const Log& log;
  };

  Executor(std::unique_ptr<Device> device, Services services);

  Device& device() const { return *device_; }

  // On a hit this allocates nothing and takes no lock.
  template <class Problem>
  const LoadedPlan& plan_for(const Problem& problem) {
    return plans_.get({&Problem::kOperator, codegen::pack_fields(problem)}, [&] {
      return load([&](const codegen::DeviceProfile& profile) {
        return problem.plan(profile, services_.config);
      });
    });
  }

  const Kernel& kernel_for(const codegen::KernelSpec& spec);

 private:
  struct PlanKey {
    const void* operator_tag;
    codegen::PackedFields fields;

    bool operator==(const PlanKey&) const = default;
  };

  struct PlanKeyHash {
    std::size_t operator()(const PlanKey& key) const;
  };

  std::unique_ptr<LoadedPlan> load(
      const std::function<codegen::Plan(const codegen::DeviceProfile&)>& planner);

  std::unique_ptr<Device> device_;
  Services services_;
  OnceMap<Digest, Kernel, Digest::Hash> kernels_;
  OnceMap<PlanKey, LoadedPlan, PlanKeyHash> plans_;
};

}  // namespace kiln::runtime
