#pragma once

#include <dlpack/dlpack.h>

#include <cstdint>
#include <memory>

#include "runtime/cache/kernel_store.h"
#include "runtime/executor.h"
#include "runtime/options.h"
#include "runtime/support/counters.h"
#include "runtime/support/log.h"
#include "runtime/support/once_map.h"

namespace kiln::runtime {

class Contexts;

// All of Kiln's state. Any number of threads may use one at once.
class Runtime {
 public:
  explicit Runtime(Options options);
  Runtime(const Runtime&) = delete;
  Runtime& operator=(const Runtime&) = delete;
  ~Runtime();

  // Where a call on `stream` runs, when its tensors are on `device`.
  Executor& executor(DLDevice device, Stream stream);

  const Options& options() const { return options_; }
  kiln_counters counters() const { return counters_.snapshot(); }

 private:
  std::unique_ptr<Executor> make_executor(std::unique_ptr<Device> device);

  Options options_;
  Counters counters_;
  Log log_;
  KernelStore store_;
  std::unique_ptr<Contexts> contexts_;
  OnceMap<std::uint64_t, Executor> cuda_executors_;  // By context.
  OnceMap<int, Executor> host_executor_;             // Its only key is 0.
};

}  // namespace kiln::runtime
