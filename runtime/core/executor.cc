#include "runtime/core/executor.h"

#include <xxhash.h>

#include <utility>

namespace kiln::runtime {

Executor::Executor(std::unique_ptr<Device> device, Services& services)
    : device_(std::move(device)), services_(services), loader_(*device_, services) {}

const Blas* Executor::blas() const {
  const Device::OpenedBlas& opened = device_->open_blas();
  if (!opened.blas && services_.options.gemm == codegen::GemmRoute::kCublas)
    throw Error(KILN_UNAVAILABLE, "gemm (KILN_GEMM) is cublas, but " + opened.failure);
  return opened.blas.get();
}

std::size_t Executor::PlanKeyHash::operator()(const PlanKey& key) const {
  return XXH3_64bits(&key, sizeof key);
}

std::atomic<std::int64_t>& Executor::recorded_work(const PlanKey& key, std::int64_t widths) {
  const auto bytes_of = [](const auto& value) {
    return std::string_view(reinterpret_cast<const char*>(&value), sizeof value);
  };
  const auto function = reinterpret_cast<std::uintptr_t>(PublicCall::function());
  return recorded_work_.get(Digest::of({bytes_of(key), bytes_of(function), bytes_of(widths)}),
                            [] { return std::make_unique<std::atomic<std::int64_t>>(-1); });
}

const LoadedPlan& Executor::first_plan(const PlanKey& key, const codegen::AnyProblem& problem) {
  return plans_.get(key, [&] {
    PlanLoader::Choice choice = loader_.choose(problem, services_.options.jit);
    return std::make_unique<LoadedPlan>(std::move(choice.plan), std::move(choice.kernels),
                                        choice.standing);
  });
}

void Executor::preload(const codegen::AnyProblem& problem) {
  loader_.choose(problem, services_.options.jit == Jit::kOff ? Jit::kOff : Jit::kOn);
}

}  // namespace kiln::runtime
