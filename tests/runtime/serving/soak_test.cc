// The whole workflow: record, prewarm in another process, and serve with the JIT off.
#include <fmt/format.h>
#include <malloc.h>
#include <unistd.h>

#include <fstream>
#include <list>
#include <random>

#include "runtime/support/parallel.h"
#include "tests/runtime/serving/traffic.h"
#include "tests/support/kernel_test.h"
#include "tests/support/scratch.h"
#include "tools/bench/gpu.h"

namespace kiln::test {
namespace {

using runtime::Driver;

constexpr std::int64_t kMaxRows = 1100;  // In the last bucket.
constexpr double kMiB = 1 << 20;

// One thread of a server, with its own stream.
class Worker {
 public:
  Worker(const Traffic& traffic, int number, std::size_t batch)
      : traffic_(traffic), random_(number), requests_(batch) {
    if (on_gpu()) {
      const runtime::ContextScope context(Driver::get(), bench::context_of(executor()));
      stream_ = bench::make_stream();
    }
    call_.stream = stream_.get();
    if (number % 2 == 0) {  // The others take theirs from the stream-ordered allocator.
      call_.workspace = workspace_.get();
      call_.workspace_bytes = kWorkspaceBytes;
    }
  }

  // Returns how many answers were wrong.
  int serve_batch(Runtime& runtime) {
    auto* const losses = static_cast<float*>(losses_.get());
    device_.zero(losses, requests_.size() * sizeof(float), call_.stream);
    for (std::size_t i = 0; i < requests_.size(); ++i) {
      requests_[i] = next_request();
      traffic_.enqueue(runtime, requests_[i], losses + i, call_);
    }
    const std::vector<float> answers = download(device_, losses, requests_.size(), call_.stream);
    int wrong = 0;
    for (std::size_t i = 0; i < requests_.size(); ++i)
      wrong += static_cast<int>(!traffic_.is_right(requests_[i], answers[i]));
    return wrong;
  }

 private:
  static constexpr std::size_t kWorkspaceBytes = 1 << 16;

  // Most are small, as in a server, and every bucket comes up.
  Traffic::Request next_request() {
    const auto below = [&](std::int64_t limit) {
      return static_cast<std::int64_t>(random_()) % limit;
    };
    const std::int64_t rows = std::max<std::int64_t>(1, (kMaxRows >> below(11)) - below(4));
    return {.first_row = below(kMaxRows - rows + 1), .rows = rows, .offset = below(8) == 0};
  }

  const Traffic& traffic_;
  std::mt19937 random_;
  std::vector<Traffic::Request> requests_;
  runtime::Device& device_ = executor().device();
  runtime::Buffer losses_ = device_.allocate(requests_.size() * sizeof(float));
  runtime::Buffer workspace_ = device_.allocate(kWorkspaceBytes);
  std::shared_ptr<CUstream_st> stream_;
  Call call_;
};

struct MemoryInMiB {
  double heap = 0;
  double resident = 0;
  double device = 0;
};

MemoryInMiB memory_in_use() {
  const struct mallinfo2 heap = mallinfo2();
  MemoryInMiB memory = {.heap = static_cast<double>(heap.uordblks + heap.hblkhd) / kMiB};
  if (!on_gpu()) return memory;  // There, fibers' stacks come and go with their threads.
  double pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  memory.resident = pages * getpagesize() / kMiB;
  const runtime::ContextScope context(Driver::get(), bench::context_of(executor()));
  std::size_t free = 0;
  std::size_t total = 0;
  EXPECT_EQ(KILN_DRIVER_FUNCTION(Driver::get(), cuMemGetInfo, 3020)(&free, &total), CUDA_SUCCESS);
  memory.device = static_cast<double>(total - free) / kMiB;
  return memory;
}

class Soak : public KernelTest, protected Scratch {
 protected:
  // Staging sees one small call, and the build machine no GPU.
  void record_and_prewarm(const Traffic& traffic) const {
    Runtime staging({.cache_dir = "", .jit = "on", .record = path("manifest.jsonl")});
    ASSERT_TRUE(traffic.is_served_rightly(staging, {.rows = 3}));
    if (on_gpu()) write("gpu.json", kiln("info --json").out);
    const Outcome outcome =
        kiln(fmt::format("prewarm manifest.jsonl {}", on_gpu() ? "--gpu gpu.json" : "--arch host"),
             "CUDA_VISIBLE_DEVICES=");
    ASSERT_EQ(outcome.status, 0) << outcome.errors;
    std::filesystem::rename(path("cache"), path("image"));
  }
};

TEST_F(Soak, ManyThreadsAreServedWithNoCompileRightAnswersAndFlatMemory) {
  const int threads = on_gpu() ? 16 : 4;
  const int batch = on_gpu() ? 1000 : 10;
  const int batches = on_gpu() ? 100 : 16;
  const Traffic traffic(executor().device(), kMaxRows, on_gpu() ? 8192 : 64);
  ASSERT_NO_FATAL_FAILURE(record_and_prewarm(traffic));

  Runtime runtime({.cache_dir = "", .cache_path = path("image"), .jit = "off"});
  runtime.load(path("manifest.jsonl"), device_id());
  const std::uint64_t loaded = runtime.counters().disk_hits;
  std::list<Worker> workers;
  for (int number = 0; number < threads; ++number) workers.emplace_back(traffic, number, batch);
  const auto serve = [&](int count) {
    runtime::parallel_for(threads, threads, [&](std::size_t thread) {
      Worker& worker = *std::next(workers.begin(), static_cast<int>(thread));
      for (int i = 0; i < count; ++i) ASSERT_EQ(worker.serve_batch(runtime), 0);
    });
  };
  // By its end, each thread has met every bucket.
  const int warm_up = on_gpu() ? 10 : 6;
  serve(warm_up);
  const MemoryInMiB early = memory_in_use();
  serve(batches - warm_up);
  const MemoryInMiB late = memory_in_use();
  fmt::print("{} calls; growth in MiB: heap {:.4f}, resident {:.2f}, device {:.2f}\n",
             threads * batch * batches, late.heap - early.heap, late.resident - early.resident,
             late.device - early.device);

  // One smallest allocation lost in each call would pass each limit. On the heap that is 32 bytes.
  const int calls = threads * batch * (batches - warm_up);
  EXPECT_LT((late.heap - early.heap) * kMiB / calls, on_gpu() ? 11 : 24);
  if (on_gpu()) {
    EXPECT_LT(late.resident - early.resident, 32);
    EXPECT_LT(late.device - early.device, 128);
  }
  EXPECT_NO_THROW(runtime.check_faults(device_id()));
  const kiln_counters counters = runtime.counters();
  EXPECT_EQ(counters.compiled, 0);
  EXPECT_EQ(counters.misses, 0);
  EXPECT_EQ(counters.cache_faults, 0);
  EXPECT_EQ(counters.disk_hits, loaded);
  // Only a thread's first call in each of five buckets at two alignments can be no hit.
  EXPECT_GE(counters.hits, threads * (batch * batches - 10));
}

}  // namespace
}  // namespace kiln::test
