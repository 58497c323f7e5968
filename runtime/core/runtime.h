#pragma once

#include <dlpack/dlpack.h>

#include <cstdint>
#include <memory>

#include "runtime/core/executor.h"
#include "runtime/core/services.h"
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

  // What plans for this device are made for, as a size query sees it: it makes no context, and
  // compiles nothing. Null if there is no such device.
  const codegen::DeviceProfile* profile_of(DLDevice device) const;

  // Returns when nothing is being compiled in the background.
  void wait_for_compiles();

  const Options& options() const { return services_.options; }
  const Log& log() const { return services_.log; }
  const Tuning& tuning() const { return *services_.tuning; }
  kiln_counters counters() const { return services_.counters.snapshot(); }
  KernelStore& store() { return services_.store; }

 private:
  std::unique_ptr<Executor> make_executor(std::unique_ptr<Device> device);

  Services services_;
  std::unique_ptr<Contexts> contexts_;
  OnceMap<std::uint64_t, Executor> cuda_executors_;        // By context.
  mutable OnceMap<int, codegen::DeviceProfile> profiles_;  // By ordinal, or -1 for the host.
  OnceMap<int, Executor> host_executor_;                   // Its only key is 0.
};

}  // namespace kiln::runtime
