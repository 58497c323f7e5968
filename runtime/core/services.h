#pragma once

#include <memory>

#include "runtime/cache/kernel_store.h"
#include "runtime/core/options.h"
#include "runtime/core/recorder.h"
#include "runtime/support/counters.h"
#include "runtime/support/job_queue.h"
#include "runtime/support/log.h"

namespace kiln::runtime {

class Tuning;

// The state that a runtime's devices share. None of it needs a driver.
struct Services {
  explicit Services(Options given);
  Services(const Services&) = delete;
  Services& operator=(const Services&) = delete;
  ~Services();

  Counters counters;
  const Options options;
  const Log log;
  KernelStore store;
  Recorder recorder;
  const std::unique_ptr<const Tuning> tuning;
  const std::shared_ptr<JobQueue> background;  // Null unless the JIT's mode is that.
};

}  // namespace kiln::runtime
