#include "runtime/core/services.h"

#include <fmt/format.h>

#include <utility>

#include "runtime/tuning/builtin.h"
#include "runtime/tuning/tuning.h"

namespace kiln::runtime {
namespace {

std::unique_ptr<Tuning> open_tuning(const Options& options, Counters& counters, const Log& log) {
  auto tuning = std::make_unique<Tuning>(log, options.gemm);
  if (options.on_trial) {
    tuning->add("the trial", {*options.on_trial});
    return tuning;
  }
  if (options.tuning && !options.tuning->empty()) tuning->add_file(*options.tuning);
  for (const std::filesystem::path& cache : options.caches_with_tables()) {
    const CacheDirectory directory(cache, options.cache_trust);
    const std::filesystem::path table = directory.tuning_table();
    if (std::error_code unreachable; !std::filesystem::exists(table, unreachable)) continue;
    if (const std::string objection = directory.objection_to(table); !objection.empty()) {
      ++counters.cache_faults;
      tuning->add_fault("a tuning table is not trusted: " + objection);
    } else {
      tuning->add_file(table);
    }
  }
  if (!options.tuning || !options.tuning->empty()) tuning->add_builtin(builtin_table);
  return tuning;
}

}  // namespace

Services::Services(Options given)
    : options(std::move(given)),
      log(options.log_level, options.log),
      store({options.cache_path, options.cache_dir, options.cache_max_bytes, options.lock_patience,
             options.cache_trust, options.is_home_cache},
            counters, log),
      recorder(options.record, log),
      tuning(open_tuning(options, counters, log)),
      background(options.jit == Jit::kBackground ? JobQueue::create() : nullptr) {
  for (const std::filesystem::path& layer : options.cache_path) {
    if (std::error_code absent; !std::filesystem::is_directory(layer, absent))
      log.warn(fmt::format("KILN_CACHE_PATH names {}, which is not a directory", layer.string()));
  }
  if (options.lacks_home && options.jit != Jit::kOff)
    log.warn("keeping kernels in memory only: neither KILN_CACHE_DIR nor HOME is set");
}

Services::~Services() = default;

}  // namespace kiln::runtime
