#pragma once

#include <cstdint>

#include "runtime/core/loaded_plan.h"
#include "templates/gemm/arguments.h"

namespace kiln::runtime {

// The launches of a call that has matrix products among its kernels.
class Launcher : public KernelSequence {
 public:
  // Products take the two `paces` in turn. A kernel ahead of them must zero the first.
  Launcher(const LoadedPlan& plan, const Device& device, Stream stream, device::PaceCounters* paces)
      : KernelSequence(plan, stream), device_(device), pace_(paces), next_pace_(paces + 1) {}

  // Fills in the tensor maps, the number of workers and their pace.
  template <class Role, class Epilogue>
  void multiply(Role role, const device::GemmArguments& gemm, const Epilogue& epilogue) {
    const codegen::Launch* found = find(role);
    if (found == nullptr) return;
    device::GemmWith<Epilogue> arguments{gemm, epilogue};
    complete(*found, arguments.gemm);
    enqueue(*found, std::int64_t{arguments.gemm.workers} * found->blocks_per_group, &arguments);
  }

 private:
  void complete(const codegen::Launch& launch, device::GemmArguments& gemm);

  const Device& device_;
  device::PaceCounters* pace_;
  device::PaceCounters* next_pace_;
};

}  // namespace kiln::runtime
