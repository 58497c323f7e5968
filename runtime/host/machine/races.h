// Finds accesses to a cluster's shared memory that no barrier orders, whichever of them ran first.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <unordered_map>

#include "runtime/host/machine/barrier.h"
#include "templates/host/port.h"

namespace kiln::runtime::host {

// An access, and the barriers that its thread had passed.
struct Visit {
  device::host::Site site = nullptr;  // Null if there has been none.
  device::host::Use use{};
  std::uint32_t block = 0;
  int thread = 0;
  Barrier::Phase block_phase = 0;
  Barrier::Phase warp_phase = 0;  // Shuffles and votes count too.
  Barrier::Phase cluster_arrivals = 0;
  Barrier::Phase cluster_waits = 0;
};

class Races {
 public:
  // Returns an earlier access that this one races with, if there is any.
  std::optional<Visit> note(const Visit& visit, const void* address, std::size_t bytes);

  void clear() { bytes_.clear(); }

 private:
  // Of each use: the latest, and one by the most distant thread that was not ordered before that.
  // A later access that follows both follows the others too, or nearly always does.
  using History = std::array<std::array<Visit, 2>, 3>;

  std::unordered_map<const std::byte*, History> bytes_;
};

}  // namespace kiln::runtime::host
