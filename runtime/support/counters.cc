#include "runtime/support/counters.h"

#include <fmt/format.h>

namespace kiln::runtime {

std::uint64_t ShardedCounter::total() const {
  std::uint64_t sum = 0;
  for (const Shard& shard : shards_) sum += shard.count.load(std::memory_order_relaxed);
  return sum;
}

kiln_counters Counters::snapshot() const {
  return {.struct_size = sizeof(kiln_counters),
          .hits = hits.total(),
          .misses = misses,
          .fallbacks = fallbacks.total(),
          .compiled = compiled,
          .compile_ns = compile_ns,
          .disk_hits = disk_hits,
          .cache_faults = cache_faults};
}

std::string metrics_of(const kiln_counters& counters) {
  std::string text;
  const auto add = [&](std::string_view name, auto value, std::string_view help) {
    text += fmt::format("# HELP {0} {1}\n# TYPE {0} counter\n{0} {2}\n",
                        fmt::format("kiln_{}_total", name), help, value);
  };
  add("hits", counters.hits, "Calls whose plan was in memory.");
  add("misses", counters.misses, "Calls that needed a kernel that no cache held.");
  add("fallbacks", counters.fallbacks, "Calls served by a plan other than the best.");
  add("compiled", counters.compiled, "Kernels compiled.");
  add("compile_seconds", static_cast<double>(counters.compile_ns) / 1e9, "Time spent compiling.");
  add("disk_hits", counters.disk_hits, "Kernels found on disk.");
  add("cache_faults", counters.cache_faults, "Entries and locks that could not be used.");
  return text;
}

}  // namespace kiln::runtime
