#include "runtime/core/loaded_plan.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <utility>

#include "runtime/support/error.h"
#include "runtime/support/reject.h"

namespace kiln::runtime {
namespace {

std::uint32_t checked_grid(const codegen::Launch& launch, std::int64_t blocks) {
  if (blocks > std::numeric_limits<std::int32_t>::max())
    reject("{} would need {} blocks, which is more than 2^31; split the call",
           launch.kernel.entry_point, blocks);
  return static_cast<std::uint32_t>(blocks);
}

}  // namespace

LoadedPlan::LoadedPlan(codegen::Plan plan, std::vector<const Kernel*> kernels, Standing standing)
    : plan_(std::move(plan)), kernels_(std::move(kernels)), standing_(standing) {}

void LoadedPlan::launch(std::int64_t rows, const void* arguments, Stream stream) const {
  // Nothing is written unless all of them can run.
  for (const codegen::Launch& launch : plan_.launches) checked_grid(launch, launch.blocks(rows));
  Launcher kernels(*this, stream);
  for (const codegen::Launch& launch : plan_.launches)
    kernels.enqueue(launch, launch.blocks(rows), arguments);
}

const codegen::Launch* Launcher::find_role(int role) const {
  const auto& launches = plan_.plan_.launches;
  const auto found = std::ranges::find(launches, role, &codegen::Launch::role);
  return found != launches.end() ? &*found : nullptr;
}

const codegen::Launch& Launcher::require_role(int role) const {
  if (const codegen::Launch* found = find_role(role)) return *found;
  throw Error(KILN_INTERNAL_ERROR, fmt::format("the plan has no kernel for role {}", role));
}

void Launcher::enqueue(const codegen::Launch& launch, std::int64_t blocks, const void* arguments) {
  enqueue_grid(launch, checked_grid(launch, blocks), arguments);
}

void Launcher::enqueue_grid(const codegen::Launch& launch, Grid grid, const void* arguments) {
  if (grid.blocks() == 0) return;
  const Kernel& kernel = *plan_.kernels_[&launch - plan_.plan_.launches.data()];
  // Only a kernel of this call may be overlapped. The caller's might still be writing an input.
  kernel.launch(grid, arguments, stream_, launch.overlaps_previous && follows_own_kernel_);
  follows_own_kernel_ = true;
}

}  // namespace kiln::runtime
