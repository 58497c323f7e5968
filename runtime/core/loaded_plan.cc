#include "runtime/core/loaded_plan.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <stdexcept>
#include <utility>

namespace kiln::runtime {

LoadedPlan::LoadedPlan(codegen::Plan plan, std::vector<const Kernel*> kernels, bool is_fallback)
    : plan_(std::move(plan)), kernels_(std::move(kernels)), is_fallback_(is_fallback) {}

void LoadedPlan::launch(std::int64_t rows, const void* arguments, Stream stream) const {
  for (const codegen::Launch& launch : plan_.launches) {
    if (launch.blocks(rows) > std::numeric_limits<std::int32_t>::max()) {
      throw std::invalid_argument(
          fmt::format("{} rows of this width need more than 2^31 blocks; split the call", rows));
    }
  }
  KernelSequence kernels(*this, stream);
  for (const codegen::Launch& launch : plan_.launches)
    kernels.enqueue(launch, launch.blocks(rows), arguments);
}

const codegen::Launch* KernelSequence::find_role(int role) const {
  const auto& launches = plan_.plan_.launches;
  const auto found = std::ranges::find(launches, role, &codegen::Launch::role);
  return found != launches.end() ? &*found : nullptr;
}

void KernelSequence::enqueue(const codegen::Launch& launch, std::int64_t blocks,
                             const void* arguments) {
  if (blocks == 0) return;
  const Kernel& kernel = *plan_.kernels_[&launch - plan_.plan_.launches.data()];
  // Only a kernel of this call may be overlapped. The caller's might still be writing an input.
  kernel.launch(static_cast<std::uint32_t>(blocks), arguments, stream_,
                launch.overlaps_previous && follows_own_kernel_);
  follows_own_kernel_ = true;
}

}  // namespace kiln::runtime
