#include "tools/tuner/builder.h"

#include <utility>

namespace kiln::tuner {

Builder::Builder(Compile compile, unsigned jobs) : compile_(std::move(compile)) {
  while (threads_.size() < jobs)
    threads_.emplace_back([this](const std::stop_token& stop) { work(stop); });
}

// All at once, or the others would take more kernels while each is joined.
Builder::~Builder() {
  for (std::jthread& thread : threads_) thread.request_stop();
}

void Builder::wait_for(const codegen::Plan& plan) {
  need(plan);
  for (const codegen::Launch& launch : plan.launches) kernel_for(launch.kernel).built.get();
}

Builder::Kernel& Builder::kernel_for(const codegen::KernelSpec& spec) {
  const auto [place, is_new] = kernels_.try_emplace(emit_source(spec));
  if (is_new) place->second.spec = spec;
  return place->second;
}

void Builder::enqueue(const codegen::Plan& plan, std::deque<Kernel*>& queue) {
  for (const codegen::Launch& launch : plan.launches) {
    Kernel& kernel = kernel_for(launch.kernel);
    const std::scoped_lock lock(mutex_);
    if (kernel.has_begun) continue;
    queue.push_back(&kernel);
    has_work_.notify_one();
  }
}

Builder::Kernel* Builder::take_next(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (true) {
    has_work_.wait(lock, stop, [&] { return !needed_.empty() || !expected_.empty(); });
    if (stop.stop_requested()) return nullptr;
    std::deque<Kernel*>& queue = needed_.empty() ? expected_ : needed_;
    Kernel* const kernel = queue.front();
    queue.pop_front();
    if (!std::exchange(kernel->has_begun, true)) return kernel;
  }
}

void Builder::work(const std::stop_token& stop) {
  while (Kernel* const kernel = take_next(stop)) {
    try {
      compile_(kernel->spec);
      kernel->promise.set_value();
    } catch (...) {
      kernel->promise.set_exception(std::current_exception());
    }
  }
}

}  // namespace kiln::tuner
