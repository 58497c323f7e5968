#pragma once

#include <atomic>
#include <cstdint>

#include "kiln.h"

namespace kiln::runtime {

// The live form of kiln_counters, which says what each one counts.
struct Counters {
  std::atomic<std::uint64_t> compiled = 0;
  std::atomic<std::uint64_t> compile_ns = 0;
  std::atomic<std::uint64_t> disk_hits = 0;
  std::atomic<std::uint64_t> cache_faults = 0;
  std::atomic<std::uint64_t> cluster_fallbacks = 0;

  kiln_counters snapshot() const {
    return {sizeof(kiln_counters), compiled,         compile_ns, disk_hits,
            cache_faults,          cluster_fallbacks};
  }
};

}  // namespace kiln::runtime
