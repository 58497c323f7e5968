#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "runtime/host/machine/fiber.h"

namespace kiln::runtime::host {

struct Launch {
  std::string_view name;
  Function function;
  const void* arguments;
  std::uint32_t blocks;  // A multiple of cluster_blocks.
  int cluster_blocks;
  int block_threads;
  std::size_t dynamic_shared_bytes;
  std::uint64_t order_seed;           // Shuffles the order of threads. 0 runs the lowest first.
  std::array<std::uint32_t, 3> grid;  // Its product is `blocks`.
};

// Runs the clusters on all cores, and returns when they have ended. If the kernel has a bug, throws
// KILN_DEVICE_ERROR for the first cluster that shows it.
void run(const Launch& launch);

}  // namespace kiln::runtime::host
