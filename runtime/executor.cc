#include "runtime/executor.h"

#include <fmt/format.h>
#include <xxhash.h>

#include <limits>
#include <stdexcept>
#include <utility>

namespace kiln::runtime {

LoadedPlan::LoadedPlan(codegen::Plan plan, std::vector<const Kernel*> kernels)
    : plan_(std::move(plan)), kernels_(std::move(kernels)) {}

void LoadedPlan::launch(std::int64_t rows, const void* arguments, Stream stream) const {
  for (const codegen::Launch& launch : plan_.launches) {
    if (launch.blocks(rows) > std::numeric_limits<std::int32_t>::max()) {
      throw std::invalid_argument(
          fmt::format("{} rows of this width need more than 2^31 blocks; split the call", rows));
    }
  }
  // Only a kernel of this call may be overlapped. The caller's might still be writing an input.
  bool follows_own_kernel = false;
  for (std::size_t i = 0; i < kernels_.size(); ++i) {
    const codegen::Launch& launch = plan_.launches[i];
    const auto blocks = static_cast<std::uint32_t>(launch.blocks(rows));
    if (blocks == 0) continue;
    kernels_[i]->launch(blocks, arguments, stream, launch.overlaps_previous && follows_own_kernel);
    follows_own_kernel = true;
  }
}

Executor::Executor(std::unique_ptr<Device> device, Services services)
    : device_(std::move(device)), services_(services) {}

std::size_t Executor::PlanKeyHash::operator()(const PlanKey& key) const {
  return XXH3_64bits(&key, sizeof key);
}

const Kernel& Executor::kernel_for(const codegen::KernelSpec& spec) {
  return kernels_.get(KernelStore::key(spec, device_->compiler()), [&] {
    std::unique_ptr<Kernel> kernel;
    services_.store.fetch(spec, device_->compiler(),
                          [&](std::string_view binary) { kernel = device_->load(spec, binary); });
    return kernel;
  });
}

std::unique_ptr<LoadedPlan> Executor::load(
    const std::function<codegen::Plan(const codegen::DeviceProfile&)>& planner) {
  codegen::DeviceProfile profile = device_->profile();
  while (true) {
    codegen::Plan plan = planner(profile);
    try {
      std::vector<const Kernel*> kernels;
      kernels.reserve(plan.launches.size());
      for (const codegen::Launch& launch : plan.launches)
        kernels.push_back(&kernel_for(launch.kernel));
      return std::make_unique<LoadedPlan>(std::move(plan), std::move(kernels));
    } catch (const ClusterRefused& refusal) {
      profile.max_cluster = refusal.cluster() / 2;
      ++services_.counters.cluster_fallbacks;
      services_.log.warn(
          fmt::format("{}; planning for {} instead", refusal.what(), profile.max_cluster));
    }
  }
}

}  // namespace kiln::runtime
