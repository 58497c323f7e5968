#include "tools/bench/helper_kernels.h"

#include <fmt/format.h>

#include <algorithm>
#include <random>
#include <vector>

#include "templates/measure/arguments.h"

namespace kiln::bench {
namespace {

constexpr int kThreads = 512;
constexpr std::size_t kFlushedPerBlock = kThreads * device::kWidestAccess;

// A cache does not always evict its oldest line, so one pass of its own size is not enough.
constexpr std::size_t kFlushPasses = 4;

template <class Arguments>
codegen::KernelSpec helper_kernel(const char* name, const char* instance, int threads) {
  return {.entry_point = fmt::format("kiln_{}", name),
          .header = "measure/kernels.cuh",
          .instance = instance,
          .threads = threads,
          .argument_bytes = sizeof(Arguments)};
}

}  // namespace

codegen::KernelSpec empty_kernel() {
  return helper_kernel<device::EmptyArguments>("empty", "Empty", device::kWarpSize);
}

void add_random_input(runtime::Executor& executor, runtime::TensorSet& tensors,
                      const runtime::RandomInput& input, std::uint64_t seed) {
  const runtime::OwnedTensor& tensor =
      tensors.add_input(input.name, runtime::to_dlpack(input.dtype), input.shape,
                        input.is_misaligned ? size_of(input.dtype) : 0);
  if (tensor.bytes() == 0) return;
  const auto upload = [&](const void* elements) {
    executor.device().copy(tensor.view().data, elements, tensor.bytes(), nullptr);
    executor.device().synchronize(nullptr);
  };
  if (input.distribution == runtime::RandomInput::Distribution::kGiven)
    return upload(input.elements.data());
  if (input.dtype == codegen::DType::kBool) {
    std::vector<std::uint8_t> mask(tensor.bytes());
    std::ranges::generate(mask, [random = std::mt19937(seed)]() mutable { return random() % 2; });
    return upload(mask.data());
  }
  codegen::KernelSpec spec = helper_kernel<device::FillArguments>("fill", "Fill", kThreads);
  spec.set_type("Element", input.dtype);
  spec.set_flag("kNormal", input.distribution == runtime::RandomInput::Distribution::kNormal);
  const device::FillArguments arguments{tensor.view().data, tensor.bytes() / size_of(input.dtype),
                                        seed, static_cast<float>(input.scale)};
  const auto blocks = static_cast<std::uint32_t>((arguments.count + kThreads - 1) / kThreads);
  executor.kernel_for(spec).launch(blocks, &arguments, nullptr, /*overlap=*/false);
}

CacheFlush::CacheFlush(runtime::Executor& executor, std::size_t cache_bytes)
    : kernel_(
          executor.kernel_for(helper_kernel<device::FlushArguments>("flush", "Flush", kThreads))),
      blocks_(static_cast<std::uint32_t>(kFlushPasses * cache_bytes / kFlushedPerBlock)),
      zeros_(executor.device().allocate(blocks_ * kFlushedPerBlock)) {
  executor.device().zero(zeros_.get(), blocks_ * kFlushedPerBlock, nullptr);
  executor.device().synchronize(nullptr);
}

void CacheFlush::enqueue(runtime::Stream stream) const {
  const device::FlushArguments arguments{
      static_cast<const device::Bits<device::kWidestAccess>*>(zeros_.get()),
      static_cast<device::u32*>(zeros_.get())};
  kernel_.launch(blocks_, &arguments, stream, /*overlap=*/false);
}

}  // namespace kiln::bench
