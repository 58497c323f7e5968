#pragma once

#include <array>
#include <cstdint>
#include <random>
#include <vector>

#include "runtime/host/machine/cluster.h"
#include "runtime/host/machine/fiber.h"
#include "runtime/host/machine/launch.h"

namespace kiln::runtime::host {

// Runs clusters one after another, on the calling thread.
//
// A thread runs until it waits, and a warp until none of its lanes can. Warps thus drift as far
// apart as the kernel's barriers let them, which is what shows that one is missing.
class Scheduler {
 public:
  explicit Scheduler(const Launch& launch);

  void run_cluster(std::uint32_t index);

 private:
  void start(std::uint32_t index);
  void end_stall();
  void run_background_operation();
  void check_end() const;

  // These return whether anything happened.
  bool run_warps();
  bool run_lanes(const Warp& warp);
  bool run_thread(Thread& thread);

  bool shuffles() const { return cluster_.launch.order_seed != 0; }

  Cluster cluster_;
  FiberStack stack_;
  Fiber background_fiber_;
  std::vector<int> warp_order_;
  std::array<int, device::kWarpSize> lane_order_{};
  std::mt19937_64 random_;
};

}  // namespace kiln::runtime::host
