#pragma once

#include <cstdint>

#include "runtime/core/loaded_plan.h"
#include "templates/gemm/arguments.h"

namespace kiln::runtime {

// Launches the kernels of a call that includes GEMMs.
class GemmLauncher : public Launcher {
 public:
  // Successive GEMMs alternate between the two `paces`, each zeroing the next one's. An earlier
  // kernel must zero the first.
  GemmLauncher(const LoadedPlan& plan, const Device& device, Stream stream,
               device::PaceCounters* paces)
      : Launcher(plan, stream), device_(device), pace_(paces), next_pace_(paces + 1) {}

  // Enqueues a GEMM, after filling in its TMA tensor maps, its number of persistent workers and its
  // pace counters.
  template <class Role, class Epilogue>
  void gemm_if_planned(Role role, const device::GemmArguments& gemm, const Epilogue& epilogue) {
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
