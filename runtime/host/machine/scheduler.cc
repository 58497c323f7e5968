#include "runtime/host/machine/scheduler.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <numeric>
#include <thread>
#include <utility>

#include "runtime/host/machine/deadlock.h"
#include "runtime/host/machine/services.h"

namespace kiln::runtime::host {

Scheduler::Scheduler(const Launch& launch) : cluster_(launch), warp_order_(cluster_.warps.size()) {
  stack_.port().arguments = launch.arguments;
  std::ranges::copy(launch.grid, stack_.port().grid);
}

void Scheduler::run_cluster(std::uint32_t index) {
  start(index);
  while (cluster_.barrier.members() > 0) {
    if (!run_warps()) end_stall();
  }
  check_end();
}

// Does background work until some thread can run. One operation at a time would keep the others
// latest, but every waiting thread is asked after each step, so the steps grow in a long stall.
void Scheduler::end_stall() {
  std::size_t done = 0;
  do {
    if (cluster_.background.empty()) {
      const auto waits_on_others = [](const Thread& thread) {
        return !thread.has_exited && thread.wait.on_other_clusters;
      };
      if (std::ranges::none_of(cluster_.threads, waits_on_others)) report_deadlock(cluster_);
      std::this_thread::yield();
    }
    const std::size_t step = std::min(1 + done / 4, cluster_.background.size());
    for (std::size_t i = 0; i < step; ++i) run_background_operation();
    done += step;
  } while (!run_warps());
}

// The order depends on the seed and the cluster alone, and not on what this worker ran before.
void Scheduler::start(std::uint32_t index) {
  const Launch& launch = cluster_.launch;
  cluster_.reset(index);
  for (Thread& thread : cluster_.threads) {
    stack_.prepare(thread.fiber, launch.function, launch.arguments);
  }
  std::iota(warp_order_.begin(), warp_order_.end(), 0);
  std::iota(lane_order_.begin(), lane_order_.end(), 0);
  if (shuffles()) random_.seed(std::rotl(launch.order_seed, 32) ^ index);
}

void Scheduler::check_end() const {
  if (!cluster_.background.empty()) {
    const BackgroundOperation& left = cluster_.background.front();
    cluster_.fail(*left.issuer,
                  fmt::format("its cluster exited without waiting for {}", left.site));
  }
  for (const Block& block : cluster_.blocks) {
    if (const auto overrun = cluster_.shared.find_overrun(block.rank)) {
      cluster_.fail(block, *overrun);
    }
  }
}

bool Scheduler::run_warps() {
  if (shuffles()) std::ranges::shuffle(warp_order_, random_);
  bool progressed = false;
  for (const int warp : warp_order_) {
    while (run_lanes(cluster_.warps[warp])) progressed = true;
  }
  return progressed;
}

bool Scheduler::run_lanes(const Warp& warp) {
  if (shuffles()) std::ranges::shuffle(lane_order_, random_);
  bool progressed = false;
  for (const int lane : lane_order_) {
    if (lane >= std::ssize(warp.lanes)) continue;
    Thread& thread = warp.lanes[lane];
    if (!thread.has_exited && thread.wait.may_be_over()) progressed |= run_thread(thread);
  }
  return progressed;
}

bool Scheduler::run_thread(Thread& thread) {
  stack_.port().identity = thread.identity;
  while (stack_.resume(thread.fiber)) {
    const Turn turn = serve(cluster_, thread, stack_.port());
    if (turn != Turn::kContinues) return turn == Turn::kEnds;
  }
  retire(cluster_, thread);
  return true;
}

// It has a fiber of its own, and makes its requests in the name of the thread that issued it.
void Scheduler::run_background_operation() {
  auto& pending = cluster_.background;
  if (shuffles()) std::swap(pending.front(), pending[random_() % pending.size()]);
  const auto [operation, issuer, site] = pending.front();
  pending.pop_front();

  const device::host::Site issuers_site = issuer->site;
  stack_.prepare(background_fiber_, operation.run, operation.closure);
  stack_.port().identity = issuer->identity;
  while (stack_.resume(background_fiber_)) {
    stack_.port().site = site;
    if (serve(cluster_, *issuer, stack_.port()) != Turn::kContinues) {
      cluster_.fail(*issuer, fmt::format("work in the background waits, in {}", site));
    }
  }
  issuer->site = issuers_site;
}

}  // namespace kiln::runtime::host
