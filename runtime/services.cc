#include "runtime/services.h"

#include <utility>

#include "runtime/tuning/builtin.h"
#include "runtime/tuning/tuning.h"

namespace kiln::runtime {
namespace {

std::unique_ptr<Tuning> open_tuning(const Options& options, const Log& log) {
  auto tuning = std::make_unique<Tuning>(log);
  if (options.on_trial) {
    tuning->add("the trial", {*options.on_trial});
    return tuning;
  }
  for (const std::filesystem::path& table : options.tuning_tables()) {
    // A cache need not have a table, but one that is named should be there.
    std::error_code unreachable;
    if (options.tuning || std::filesystem::exists(table, unreachable)) tuning->add_file(table);
  }
  if (!options.tuning || !options.tuning->empty()) tuning->add_builtin(builtin_table);
  return tuning;
}

}  // namespace

Services::Services(Options given)
    : options(std::move(given)),
      log(options.log_level, options.log),
      store({options.cache_path, options.cache_dir, options.cache_max_bytes, options.lock_patience},
            counters, log),
      recorder(options.record, log),
      tuning(open_tuning(options, log)),
      background(options.jit == Jit::kBackground ? JobQueue::create() : nullptr) {
  if (options.lacks_home && options.jit != Jit::kOff)
    log.warn("keeping kernels in memory only: neither KILN_CACHE_DIR nor HOME is set");
}

Services::~Services() = default;

}  // namespace kiln::runtime
