// A loose barrier along K that keeps the workers (persistent clusters) of a GEMM in step.
//
// They share operands through L2, which holds a few dozen steps of them. But parts of a GPU run at
// slightly different clocks, so left alone the workers drift apart and each reads its own copy from
// DRAM. Only speed depends on this, and a worker that waits too long gives up.
#pragma once

#include "templates/gemm/arguments.h"
#include "templates/primitives.cuh"

namespace kiln::device {

// Used by one thread of each worker. Every kInterval steps it arrives at a checkpoint, and waits
// until all workers have passed the previous one. An interval of 0 turns pacing off.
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
      if (tries == kMaxSpins) return leave();
    }
  }

  // Ends pacing for all workers, since any of them could be waiting for this one.
  KILN_DEVICE void leave() {
    if (!waits_) return;
    waits_ = false;
#pragma unroll
    for (int i = 0; i < PaceCounters::kCount; ++i) add_relaxed(counter(i), kReleaseAll);
  }

 private:
  static constexpr int kPeriod = kInterval > 0 ? kInterval : 1;
  static constexpr int kMaxSpins = 256;  // About 100 microseconds.
  static constexpr u32 kReleaseAll = 1 << 24;

  KILN_DEVICE u32* counter(u32 checkpoint) const {
    return &counters_->arrivals[checkpoint % PaceCounters::kCount];
  }

  PaceCounters* counters_;
  u32 workers_;
  u32 steps_ = 0;
  bool waits_;
};

}  // namespace kiln::device
