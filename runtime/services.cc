#include "runtime/services.h"

#include <utility>

namespace kiln::runtime {

Services::Services(Options given)
    : options(std::move(given)),
      log(options.log_level, options.log),
      store({options.cache_path, options.cache_dir, options.cache_max_bytes, options.lock_patience},
            counters, log),
      recorder(options.record, log),
      background(options.jit == Jit::kBackground ? JobQueue::create() : nullptr) {
  if (options.lacks_home && options.jit != Jit::kOff)
    log.warn("keeping kernels in memory only: neither KILN_CACHE_DIR nor HOME is set");
}

}  // namespace kiln::runtime
