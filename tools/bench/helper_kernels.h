// Launching the kernels of templates/measure/.
#pragma once

#include <cstdint>

#include "codegen/kernel_spec.h"
#include "runtime/core/executor.h"
#include "runtime/registry/operator.h"

namespace kiln::bench {

codegen::KernelSpec empty_kernel();

// Adds `input` to the set and fills it, on the default stream.
void add_random_input(runtime::Executor& executor, runtime::TensorSet& tensors,
                      const runtime::RandomInput& input, std::uint64_t seed);

// Evicts everything from a cache of `cache_bytes`.
class CacheFlush {
 public:
  CacheFlush(runtime::Executor& executor, std::size_t cache_bytes);

  void enqueue(runtime::Stream stream) const;

 private:
  const runtime::Kernel& kernel_;
  std::uint32_t blocks_;
  runtime::Buffer zeros_;
};

}  // namespace kiln::bench
