// Keeps the workers of a product in step.
//
// They share their operands through the L2 cache, which holds a few dozen steps of them. But parts
// of a GPU run at slightly different clocks, so left alone the workers drift apart and each fetches
// its own copy. Only speed depends on this, and a worker that waits too long stops waiting.
#pragma once

#include "templates/gemm/arguments.h"
#include "templates/primitives.cuh"

namespace kiln::device {

// For one thread of each worker. Every kInterval steps it counts itself in at a checkpoint, and
// waits until all have passed the one before. An interval of 0 turns that off.
template <int kInterval>
class Pace {
 public:
  KILN_DEVICE Pace(const GemmArguments& gemm, bool takes_part)
      : counters_(gemm.pace), workers_(gemm.workers), waits_(kInterval > 0 && takes_part) {}

  KILN_DEVICE void step() {
    if (!waits_ || ++steps_ % kPeriod != 0) return;
    const u32 checkpoint = steps_ / kPeriod;
    add_relaxed(counter(checkpoint), 1);
    if (checkpoint == 1) return;
    // Checkpoints count from 1, and take the counters in turn.
    const u32 everyone = ((checkpoint - 2) / PaceCounters::kCount + 1) * workers_;
    for (int tries = 0; load_relaxed(counter(checkpoint - 1)) < everyone; ++tries) {
      if (tries == kPatience) return leave();
    }
  }

  // Nobody waits after this, as they could be waiting for this worker.
  KILN_DEVICE void leave() {
    if (!waits_) return;
    waits_ = false;
#pragma unroll
    for (int i = 0; i < PaceCounters::kCount; ++i) add_relaxed(counter(i), kPlenty);
  }

 private:
  static constexpr int kPeriod = kInterval > 0 ? kInterval : 1;
  static constexpr int kPatience = 256;  // About 100 microseconds.
  static constexpr u32 kPlenty = 1 << 24;

  KILN_DEVICE u32* counter(u32 checkpoint) const {
    return &counters_->arrivals[checkpoint % PaceCounters::kCount];
  }

  PaceCounters* counters_;
  u32 workers_;
  u32 steps_ = 0;
  bool waits_;
};

}  // namespace kiln::device
