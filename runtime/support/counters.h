#pragma once

#include <sched.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <string>

#include "kiln/runtime.h"

namespace kiln::runtime {

// A count that warm calls add to. Each core has its own cache line, so threads do not contend.
class ShardedCounter {
 public:
  void increment() {
    shards_[static_cast<unsigned>(sched_getcpu()) % shards_.size()].count.fetch_add(
        1, std::memory_order_relaxed);
  }

  std::uint64_t total() const;

 private:
  struct alignas(64) Shard {
    std::atomic<std::uint64_t> count = 0;
  };

  std::array<Shard, 256> shards_;
};

// The live form of kiln_counters, which says what each one counts.
struct Counters {
  ShardedCounter hits;
  ShardedCounter fallbacks;
  std::atomic<std::uint64_t> misses = 0;
  std::atomic<std::uint64_t> compiled = 0;
  std::atomic<std::uint64_t> compile_ns = 0;
  std::atomic<std::uint64_t> disk_hits = 0;
  std::atomic<std::uint64_t> cache_faults = 0;

  kiln_counters snapshot() const;
};

// In Prometheus's text format.
std::string metrics_of(const kiln_counters& counters);

}  // namespace kiln::runtime
