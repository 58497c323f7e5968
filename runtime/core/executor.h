#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

#include "codegen/any_problem.h"
#include "codegen/fields.h"
#include "runtime/core/loaded_plan.h"
#include "runtime/core/plan_loader.h"
#include "runtime/support/once_map.h"
#include "runtime/target/device.h"

namespace kiln::runtime {

// One device with its memory cache of plans by problem.
class Executor {
 public:
  Executor(std::unique_ptr<Device> device, Services& services);

  Device& device() const { return *device_; }

  // What plans are made for: the device's profile, with the runtime's choice of GEMM.
  const codegen::DeviceProfile& profile() const { return loader_.profile(); }

  // cuBLAS, for a plan that prefers it. Null if it is not installed, unless KILN_GEMM asks for it.
  const Blas* blas() const;

  // On a hit this allocates nothing and takes no lock, unless it has to record the call.
  template <class Problem>
  const LoadedPlan& plan_for(const Problem& problem, CallSize size = {}) {
    return plan_for<Problem>(codegen::pack_fields(problem), [&] { return problem; }, size);
  }

  // For a problem that holds text. `fields` stand for it, and only a miss calls make_problem().
  template <class Problem, class Make>
  const LoadedPlan& plan_for(const codegen::PackedFields& fields, const Make& make_problem,
                             CallSize size) {
    const PlanKey key{&Problem::kOperator, fields};
    if (services_.recorder.is_on()) [[unlikely]]
      record(key, size, [&] { return codegen::AnyProblem(make_problem()); });
    const LoadedPlan* plan = plans_.find(key);
    if (plan != nullptr) [[likely]] {
      services_.counters.hits.increment();
    } else {
      plan = &first_plan(key, codegen::AnyProblem(make_problem()));
    }
    if (plan->is_fallback()) services_.counters.fallbacks.increment();
    return *plan;
  }

  // Puts a problem's kernels on the device ahead of its first call. It compiles those that no cache
  // holds, and waits for that, unless the JIT is off.
  void preload(const codegen::AnyProblem& problem);

  // For tools and tests. It compiles whatever the JIT's mode.
  const Kernel& kernel_for(const codegen::KernelSpec& spec) { return loader_.build(spec); }

 private:
  struct PlanKey {
    const void* operator_tag;
    codegen::PackedFields fields;

    bool operator==(const PlanKey&) const = default;
  };

  struct PlanKeyHash {
    std::size_t operator()(const PlanKey& key) const;
  };

  template <class Make>
  [[gnu::noinline]] void record(const PlanKey& key, CallSize size, const Make& make_problem) {
    std::atomic<std::int64_t>& recorded = recorded_work(key, size.widths);
    if (size.work <= 2 * recorded) return;
    services_.recorder.record(PublicCall::entry_for(make_problem()));
    recorded = size.work;
  }

  std::atomic<std::int64_t>& recorded_work(const PlanKey& key, std::int64_t widths);
  const LoadedPlan& first_plan(const PlanKey& key, const codegen::AnyProblem& problem);

  std::unique_ptr<Device> device_;
  Services& services_;
  PlanLoader loader_;
  OnceMap<PlanKey, LoadedPlan, PlanKeyHash> plans_;
  OnceMap<Digest, std::atomic<std::int64_t>, Digest::Hash> recorded_work_;
};

}  // namespace kiln::runtime
