// The state of one running cluster. The scheduler chooses who runs, and the services change it.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "runtime/host/machine/barrier.h"
#include "runtime/host/machine/deferred_queue.h"
#include "runtime/host/machine/fiber.h"
#include "runtime/host/machine/launch.h"
#include "runtime/host/machine/races.h"
#include "runtime/host/machine/shared_memory.h"
#include "templates/host/port.h"

namespace kiln::runtime::host {

struct Thread;

// A barrier that its members must all reach by the same call.
struct Meeting {
  Barrier barrier;
  const Thread* first = nullptr;  // To arrive in this phase.
};

struct Block {
  int rank = 0;
  std::uint32_t index = 0;
  Meeting meeting;

  bool has_exited() const { return meeting.barrier.members() == 0; }
};

struct Warp {
  std::span<Thread> lanes;
  Meeting meeting;

  // By phase. One lane may bring its next value before another has read the last ones.
  std::array<std::vector<std::byte>, 2> values;
};

struct Wait {
  const char* condition = nullptr;   // Follows the words "waits until".
  const Barrier* barrier = nullptr;  // Without one, only the thread can test the condition.
  Barrier::Phase phase = 0;
  bool on_other_clusters = false;

  bool may_be_over() const { return barrier == nullptr || barrier->has_ended(phase); }
};

struct Thread {
  device::host::Identity identity{};
  Block* block = nullptr;
  Warp* warp = nullptr;
  Fiber fiber;
  device::host::Site site = nullptr;  // Of its latest request.
  Wait wait;
  bool has_exited = false;
  Barrier::Phase cluster_waits = 0;               // The first shows that every block has started.
  std::optional<Barrier::Phase> cluster_arrival;  // Until it waits for that phase.
  std::array<DeferredQueue, static_cast<std::size_t>(device::host::Queue::kBackground)> queues;
};

struct BackgroundOperation {
  device::host::Operation operation;
  Thread* issuer;
  device::host::Site site;
};

struct Cluster {
  explicit Cluster(const Launch& launch);

  // Makes it cluster `index` of the grid, about to start.
  void reset(std::uint32_t index);

  // These throw KILN_DEVICE_ERROR.
  [[noreturn]] void fail(const Thread& thread, std::string_view cause) const;
  [[noreturn]] void fail(const Block& block, std::string_view cause) const;

  const Launch& launch;
  std::vector<Block> blocks;
  std::vector<Warp> warps;
  std::vector<Thread> threads;
  Barrier barrier;
  SharedMemory shared;
  Races races;
  std::deque<BackgroundOperation> background;
};

}  // namespace kiln::runtime::host
