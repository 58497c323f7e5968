#include "runtime/host/machine/launch.h"

#include <algorithm>
#include <atomic>
#include <cfenv>
#include <exception>
#include <mutex>

#include "runtime/host/machine/scheduler.h"
#include "runtime/support/parallel.h"

namespace kiln::runtime::host {
namespace {

// The caller may have chosen to flush subnormals, or another rounding. A GPU would not follow it.
class DefaultArithmetic {
 public:
  DefaultArithmetic() {
    std::fegetenv(&callers_);
    std::fesetenv(FE_DFL_ENV);
  }
  DefaultArithmetic(const DefaultArithmetic&) = delete;
  DefaultArithmetic& operator=(const DefaultArithmetic&) = delete;
  ~DefaultArithmetic() { std::fesetenv(&callers_); }

 private:
  std::fenv_t callers_{};
};

// Deals the clusters out in order. Each one that was dealt is run to its end, so the failure that
// is kept does not depend on timing.
class Grid {
 public:
  explicit Grid(const Launch& launch) : launch_(launch) {}

  std::uint32_t clusters() const { return launch_.blocks / launch_.cluster_blocks; }

  void work() noexcept {
    const DefaultArithmetic arithmetic;
    std::uint64_t cluster = next_++;
    if (cluster >= clusters()) return;
    try {
      Scheduler scheduler(launch_);
      for (; cluster < clusters(); cluster = next_++) scheduler.run_cluster(cluster);
    } catch (...) {
      next_ = clusters();
      const std::scoped_lock lock(mutex_);
      if (failure_ != nullptr && failed_cluster_ < cluster) return;
      failure_ = std::current_exception();
      failed_cluster_ = cluster;
    }
  }

  void throw_if_failed() const {
    if (failure_ != nullptr) std::rethrow_exception(failure_);
  }

 private:
  const Launch& launch_;
  std::atomic<std::uint64_t> next_ = 0;
  std::mutex mutex_;
  std::exception_ptr failure_;
  std::uint64_t failed_cluster_ = 0;
};

}  // namespace

// The workers last for one launch. That costs tens of microseconds, and leaves nothing for a fork
// to break or for concurrent launches to share.
void run(const Launch& launch) {
  Grid grid(launch);
  const std::uint32_t workers = std::min(grid.clusters(), usable_cores());
  parallel_for(workers, workers, [&](std::size_t) { grid.work(); });
  grid.throw_if_failed();
}

}  // namespace kiln::runtime::host
