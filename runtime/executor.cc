#include "runtime/executor.h"

#include <fmt/format.h>
#include <xxhash.h>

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

Executor::Executor(std::unique_ptr<Device> device, Services& services)
    : device_(std::move(device)), services_(services), loader_(*device_, services) {}

std::size_t Executor::PlanKeyHash::operator()(const PlanKey& key) const {
  return XXH3_64bits(&key, sizeof key);
}

const LoadedPlan& Executor::first_plan(const PlanKey& key, const codegen::AnyProblem& problem) {
  return plans_.get(key, [&] {
    services_.recorder.record(problem);
    PlanLoader::Choice choice = loader_.choose(problem, services_.options.jit);
    return std::make_unique<LoadedPlan>(std::move(choice.plan), std::move(choice.kernels),
                                        choice.is_fallback);
  });
}

void Executor::preload(const codegen::AnyProblem& problem) {
  loader_.choose(problem, services_.options.jit == Jit::kOff ? Jit::kOff : Jit::kOn);
}

}  // namespace kiln::runtime
