// Kiln inside someone else's process, with real kernels.
#include <gmock/gmock.h>

#include <thread>

#include "runtime/api/boundary.h"
#include "tests/runtime/serving/traffic.h"
#include "tests/support/kernel_test.h"
#include "tests/support/processes.h"
#include "tests/support/scratch.h"
#include "tools/bench/gpu.h"

namespace kiln::test {
namespace {

using runtime::Driver;

constexpr Traffic::Request kRequest = {.first_row = 1, .rows = 4};

class Embedding : public KernelTest {
 protected:
  static Runtime empty_runtime() {
    return Runtime({.cache_dir = "", .cache_path = "", .jit = "on"});
  }
};

class EmbeddingOnGpu : public Embedding {
 protected:
  void SetUp() override {
    if (!on_gpu()) GTEST_SKIP() << "the host has no contexts or graphs";
    Embedding::SetUp();
  }

  static CUcontext current_context() {
    CUcontext context = nullptr;
    EXPECT_EQ(Driver::get().cuCtxGetCurrent(&context), CUDA_SUCCESS);
    return context;
  }
};

TEST_F(Embedding, TwoWidthsOfOneTemplateEachGetTheirOwnKernel) {
  Runtime runtime = empty_runtime();
  const Traffic narrow(executor().device(), 5, 96);
  const Traffic wide(executor().device(), 5, 104);
  for (const Traffic* traffic : {&narrow, &wide, &narrow})
    EXPECT_TRUE(traffic->is_served_rightly(runtime, kRequest));
}

TEST_F(Embedding, OneRuntimeOutlivesAnother) {
  const Traffic traffic(executor().device(), 5, 96);
  Runtime lasting = empty_runtime();
  EXPECT_TRUE(traffic.is_served_rightly(lasting, kRequest));
  {
    Runtime brief = empty_runtime();
    EXPECT_TRUE(traffic.is_served_rightly(brief, kRequest));
    EXPECT_EQ(brief.counters().compiled, lasting.counters().compiled);
  }
  EXPECT_TRUE(traffic.is_served_rightly(lasting, kRequest));
}

TEST_F(Embedding, ABackgroundCompileServesTheNextTry) {
  const Traffic traffic(executor().device(), 5, 96);
  Runtime runtime({.cache_dir = "", .cache_path = "", .jit = "background"});
  EXPECT_THAT([&] { traffic.is_served_rightly(runtime, kRequest); },
              testing::Throws<Error>(testing::Property(&Error::status, KILN_NOT_READY)));
  runtime.wait_for_compiles();
  EXPECT_TRUE(traffic.is_served_rightly(runtime, kRequest));
}

// With no gradient the fallback is an offset view's own plan, so the cache is made for that and the
// traffic is aligned. The second profile has no clusters, which leaves only the last resort.
TEST_F(Embedding, FallbacksGiveRightAnswers) {
  const Traffic traffic(executor().device(), 5, 32000);
  const std::string arch = executor().device().profile().arch;
  const std::string manifest =
      R"({"op": "cross_entropy", "classes": 32000, "rows": 4, "alignment": "any"})";
  std::vector<PrewarmArgs> builds = {{.manifest = manifest, .archs = {arch}}};
  if (on_gpu())
    builds.push_back(
        {.manifest = manifest, .gpus = {R"({"max_cluster": 1, "arch": ")" + arch + "\"}"}});
  for (const PrewarmArgs& build : builds) {
    const Scratch scratch;
    Runtime runtime({.cache_dir = scratch.path("cache"), .cache_path = "", .jit = "off"});
    runtime.prewarm(build);
    EXPECT_TRUE(traffic.is_served_rightly(runtime, kRequest));
    EXPECT_EQ(runtime.counters().fallbacks, 1);
    EXPECT_TRUE(traffic.is_served_rightly(runtime, {.rows = 5, .offset = true}));
  }
}

// It is no KernelTest, whose set-up would open the driver in the new process too. The command says
// what the GPU is.
TEST(Forking, AChildServesFromWhatItsParentPrewarmed) {
  const std::string info = Scratch().kiln("info --json").out;
  ASSERT_THAT(info, testing::HasSubstr(R"("gpus":[)"));
  if (on_gpu() && info.find(R"("gpus":[])") != std::string::npos) GTEST_SKIP() << "there is no GPU";
  in_new_process([&] {
    const Scratch scratch;
    Runtime runtime({.cache_dir = scratch.path("cache"), .jit = "off"});
    PrewarmArgs args = {.manifest = R"({"op": "cross_entropy", "classes": 96, "rows": 4})"};
    if (on_gpu()) {
      args.gpus.push_back(info);
    } else {
      args.archs.emplace_back("host");
    }
    runtime.prewarm(args);
    EXPECT_TRUE(Child([&] {
                  const Traffic traffic(executor().device(), 5, 96);
                  EXPECT_TRUE(traffic.is_served_rightly(runtime, kRequest));
                }).succeeds());
  });
}

TEST_F(EmbeddingOnGpu, TheFirstCallCanBeCapturedInAGraph) {
  runtime::Device& device = executor().device();
  const Traffic traffic(device, 5, 32000);
  const runtime::Buffer loss = device.allocate(sizeof(float));
  const runtime::ContextScope context(Driver::get(), bench::context_of(executor()));
  Runtime runtime = empty_runtime();
  const bench::OwnedStream stream = bench::make_stream();
  const bench::Work replay = bench::as_graph([&](CUstream capturing) {
    traffic.enqueue(runtime, kRequest, static_cast<float*>(loss.get()), {.stream = capturing});
  });
  EXPECT_GT(runtime.counters().compiled, 0);
  for (int run = 0; run < 2; ++run) {
    device.zero(loss.get(), sizeof(float), stream.get());
    replay(stream.get());
    EXPECT_TRUE(traffic.is_right(kRequest, download(device, loss.get(), 1, stream.get())[0]));
  }
}

TEST_F(EmbeddingOnGpu, AThreadWithNoContextIsLeftWithNone) {
  const Traffic traffic(executor().device(), 5, 96);
  std::thread([&] {
    Runtime runtime = empty_runtime();
    EXPECT_TRUE(traffic.is_served_rightly(runtime, kRequest));
    EXPECT_EQ(current_context(), nullptr);
  }).join();
}

TEST_F(EmbeddingOnGpu, CallsRunInTheCallersOwnContext) {
  const Driver& driver = Driver::get();
  CUcontext own = nullptr;
  ASSERT_EQ(KILN_DRIVER_FUNCTION(driver, cuCtxCreate, 3020)(&own, 0, device_id().device_id),
            CUDA_SUCCESS);
  {
    Runtime runtime = empty_runtime();
    runtime::Executor& there = runtime.handle()->executor(device_id(), nullptr);
    EXPECT_EQ(bench::context_of(there), own);
    EXPECT_TRUE(Traffic(there.device(), 5, 96).is_served_rightly(runtime, kRequest));
  }
  EXPECT_EQ(current_context(), own);
  EXPECT_EQ(KILN_DRIVER_FUNCTION(driver, cuCtxDestroy, 4000)(own), CUDA_SUCCESS);
}

}  // namespace
}  // namespace kiln::test
