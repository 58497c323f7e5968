// Streams, graphs and events, which the library leaves to its caller. All need a current context.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "runtime/core/executor.h"
#include "runtime/cuda/driver.h"
#include "tools/bench/helper_kernels.h"

namespace kiln::bench {

// Enqueues something on a stream.
using Work = std::function<void(CUstream)>;

using OwnedStream = std::unique_ptr<CUstream_st, PFN_cuStreamDestroy_v4000>;
OwnedStream make_stream();

CUcontext context_of(runtime::Executor& executor);

// Captures `work` once. The result replays it.
Work as_graph(const Work& work);

double median(std::vector<double> samples);

// Times work with device events and a cold L2 cache.
class GpuTimer {
 public:
  explicit GpuTimer(runtime::Executor& executor);

  // For each, its microseconds in each round. They take turns in a shuffled order, so that neither
  // a drifting clock nor the power that its predecessor drew favours any.
  std::vector<std::vector<double>> samples(std::span<const Work> candidates, int rounds) const;

  // The medians of those.
  std::vector<double> microseconds(std::span<const Work> candidates, int rounds) const;

 private:
  CacheFlush flush_;
  OwnedStream stream_ = make_stream();
};

}  // namespace kiln::bench
