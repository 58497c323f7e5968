#pragma once

#include <cstdint>

#include "runtime/core/loaded_plan.h"
#include "templates/gemm/arguments.h"

namespace kiln::runtime {

// Launches the kernels of a call that includes GEMMs.
class GemmLauncher : public Launcher {
 public:
  GemmLauncher(const LoadedPlan& plan, const Device& device, Stream stream,
               device::GemmCounterRing* ring)
      : Launcher(plan, stream), device_(device), ring_(ring) {}

  // For GemmArguments::early_tiles. They are few, as other workers cannot take them over.
  static int tiles_to_cover_a_launch(std::int64_t depth);

  // Enqueues a GEMM, after filling in its TMA tensor maps, its number of persistent workers and its
  // counters. Returns whether there was anything to launch.
  template <class Role, class Epilogue>
  bool gemm_if_planned(Role role, const device::GemmArguments& gemm, const Epilogue& epilogue) {
    const codegen::Launch* found = find(role);
    if (found == nullptr) return false;
    device::GemmWith<Epilogue> arguments{gemm, epilogue};
    complete(*found, arguments.gemm);
    enqueue(*found, std::int64_t{arguments.gemm.workers} * found->blocks_per_group, &arguments);
    return arguments.gemm.workers > 0;
  }

  // Enqueues a GEMM's epilogue alone, on an fp32 product in memory.
  template <class Role, class Epilogue>
  void epilogue(Role role, const device::Matrix& product, const Epilogue& own) {
    const codegen::Launch& launch = *find(role);
    const device::GemmWith<Epilogue> arguments{
        {.a = {{}, product}, .b = {}, .rows = {}, .columns = product.columns, .depth = {}}, own};
    enqueue(launch,
            launch.blocks(product.rows) * codegen::ceil_div(product.columns, launch.tiles.columns),
            &arguments);
  }

 private:
  void complete(const codegen::Launch& launch, device::GemmArguments& gemm);

  const Device& device_;
  device::GemmCounterRing* ring_;
  int gemms_ = 0;
};

}  // namespace kiln::runtime
