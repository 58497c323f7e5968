#include "tools/bench/gpu.h"

#include <algorithm>
#include <numeric>
#include <random>

#include "runtime/cuda/cuda_device.h"

namespace kiln::bench {
namespace {

using runtime::Driver;

void check(CUresult result) { Driver::get().check(result, "take a measurement"); }

class Event {
 public:
  Event() {
    check(KILN_DRIVER_FUNCTION(Driver::get(), cuEventCreate, 2000)(&event_, CU_EVENT_DEFAULT));
  }
  Event(const Event&) = delete;
  Event& operator=(const Event&) = delete;
  ~Event() { KILN_DRIVER_FUNCTION(Driver::get(), cuEventDestroy, 4000)(event_); }

  void record(CUstream stream) const {
    static const auto record = KILN_DRIVER_FUNCTION(Driver::get(), cuEventRecord, 2000);
    check(record(event_, stream));
  }

  double microseconds_since(const Event& start) const {
    float milliseconds = 0;
    check(KILN_DRIVER_FUNCTION(Driver::get(), cuEventElapsedTime, 2000)(&milliseconds, start.event_,
                                                                        event_));
    return milliseconds * 1e3;
  }

 private:
  CUevent event_ = nullptr;
};

std::size_t l2_bytes(runtime::Executor& executor) {
  int bytes = 0;
  check(Driver::get().cuDeviceGetAttribute(&bytes, CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE,
                                           executor.device().id().device_id));
  return bytes;
}

}  // namespace

OwnedStream make_stream() {
  CUstream stream = nullptr;
  check(Driver::get().cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
  return {stream, Driver::get().cuStreamDestroy};
}

CUcontext context_of(runtime::Executor& executor) {
  return dynamic_cast<runtime::CudaDevice&>(executor.device()).context();
}

Work as_graph(const Work& work) {
  const Driver& driver = Driver::get();
  const OwnedStream stream = make_stream();
  check(KILN_DRIVER_FUNCTION(driver, cuStreamBeginCapture, 10010)(stream.get(),
                                                                  CU_STREAM_CAPTURE_MODE_GLOBAL));
  work(stream.get());
  CUgraph graph = nullptr;
  check(KILN_DRIVER_FUNCTION(driver, cuStreamEndCapture, 10000)(stream.get(), &graph));
  const std::shared_ptr<CUgraph_st> owner(graph,
                                          KILN_DRIVER_FUNCTION(driver, cuGraphDestroy, 10000));
  CUgraphExec executable = nullptr;
  check(KILN_DRIVER_FUNCTION(driver, cuGraphInstantiateWithFlags, 11040)(&executable, graph, 0));
  return [replay = std::shared_ptr<CUgraphExec_st>(
              executable, KILN_DRIVER_FUNCTION(driver, cuGraphExecDestroy, 10000)),
          launch = KILN_DRIVER_FUNCTION(driver, cuGraphLaunch, 10000)](CUstream on) {
    check(launch(replay.get(), on));
  };
}

double median(std::vector<double> samples) {
  std::ranges::sort(samples);
  return samples.at(samples.size() / 2);
}

GpuTimer::GpuTimer(runtime::Executor& executor) : flush_(executor, l2_bytes(executor)) {}

std::vector<std::vector<double>> GpuTimer::samples(std::span<const Work> candidates,
                                                   int rounds) const {
  CUstream stream = stream_.get();
  const std::size_t count = candidates.size() * rounds;
  const std::vector<Event> starts(count);
  const std::vector<Event> ends(count);
  std::vector<std::size_t> turns(count);
  std::mt19937 random(1);
  for (auto round = turns.begin(); round != turns.end(); round += std::ssize(candidates)) {
    std::iota(round, round + std::ssize(candidates), 0);
    std::shuffle(round, round + std::ssize(candidates), random);
  }
  for (const Work& warm_up : candidates) warm_up(stream);
  // The flush also keeps the GPU busy while the host enqueues what follows it.
  for (std::size_t i = 0; i < count; ++i) {
    flush_.enqueue(stream);
    starts[i].record(stream);
    candidates[turns[i]](stream);
    ends[i].record(stream);
  }
  check(Driver::get().cuStreamSynchronize(stream));

  std::vector<std::vector<double>> samples(candidates.size());
  for (std::size_t i = 0; i < count; ++i)
    samples[turns[i]].push_back(ends[i].microseconds_since(starts[i]));
  return samples;
}

std::vector<double> GpuTimer::microseconds(std::span<const Work> candidates, int rounds) const {
  std::vector<double> medians(candidates.size());
  std::ranges::transform(samples(candidates, rounds), medians.begin(), median);
  return medians;
}

}  // namespace kiln::bench
