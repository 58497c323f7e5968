#include "runtime/host/machine/races.h"

namespace kiln::runtime::host {
namespace {

using device::host::Use;

enum Distance : std::uint8_t { kOrdered, kSameWarp, kSameBlock, kOtherBlock };

// How far apart the threads are, unless a barrier lies between the accesses.
Distance distance(const Visit& earlier, const Visit& later) {
  if (earlier.site == nullptr || earlier.cluster_arrivals < later.cluster_waits) return kOrdered;
  if (earlier.block != later.block) return kOtherBlock;
  if (earlier.thread == later.thread || earlier.block_phase != later.block_phase) return kOrdered;
  if (earlier.thread / device::kWarpSize != later.thread / device::kWarpSize) return kSameBlock;
  return earlier.warp_phase != later.warp_phase ? kOrdered : kSameWarp;
}

}  // namespace

std::optional<Visit> Races::note(const Visit& visit, const void* address, std::size_t bytes) {
  for (std::size_t i = 0; i < bytes; ++i) {
    History& history = bytes_[static_cast<const std::byte*>(address) + i];
    for (const auto& visits : history) {
      for (const Visit& earlier : visits) {
        const bool conflicts = earlier.use != visit.use || visit.use == Use::kWrite;
        if (conflicts && distance(earlier, visit) != kOrdered) return earlier;
      }
    }
    auto& [latest, distant] = history[static_cast<std::size_t>(visit.use)];
    if (distance(latest, visit) > distance(distant, visit)) distant = latest;
    latest = visit;
  }
  return std::nullopt;
}

}  // namespace kiln::runtime::host
