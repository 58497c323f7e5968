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
// until all members have passed the previous one. An interval of 0 turns pacing off.
//
// The members are the workers that start together. Nobody waits for one that had no multiprocessor
// then.
template <int kInterval>
class Pace {
 public:
  KILN_DEVICE Pace(GemmCounters* counters, bool takes_part)
      : counters_(counters), waits_(kInterval > 0 && takes_part) {}

  KILN_DEVICE void step() {
    if (!waits_ || ++steps_ % kPeriod != 0) return;
    if (steps_ == kPeriod) return join();
    const u32 checkpoint = steps_ / kPeriod - 2;
    add_relaxed(counter(checkpoint), 1);
    if (checkpoint == 0) return;
    if (checkpoint == 1) members_ = load_relaxed(&counters_->members);
    const u32 everyone = ((checkpoint - 1) / GemmCounters::kCheckpoints + 1) * members_;
    for (int tries = 0; load_relaxed(counter(checkpoint - 1)) < everyone; ++tries) {
      if (tries == kMaxSpins) return leave();
    }
  }

  // A member ends pacing for all, since any of them could be waiting for it.
  KILN_DEVICE void leave() {
    if (waits_ && steps_ >= kPeriod) {
#pragma unroll
      for (int i = 0; i < GemmCounters::kCheckpoints; ++i) add_relaxed(counter(i), kReleaseAll);
    }
    waits_ = false;
  }

 private:
  static constexpr int kPeriod = kInterval > 0 ? kInterval : 1;
  static constexpr int kMaxSpins = 256;  // About 100 microseconds.
  static constexpr u32 kReleaseAll = 1 << 24;

  // It is too late once anyone has reached the first checkpoint.
  KILN_DEVICE void join() {
    waits_ = load_relaxed(counter(0)) == 0;
    if (waits_) add_relaxed(&counters_->members, 1);
  }

  // The checkpoints take the counters in turn.
  KILN_DEVICE u32* counter(u32 checkpoint) const {
    return &counters_->arrivals[checkpoint % GemmCounters::kCheckpoints];
  }

  GemmCounters* counters_;
  u32 members_ = 0;
  u32 steps_ = 0;
  bool waits_;
};

}  // namespace kiln::device
