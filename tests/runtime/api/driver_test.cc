// The whole library with NVRTC, over a fake driver that can be GPUs which no test machine has.
#include "tests/runtime/fakes/driver.h"

#include <gmock/gmock.h>

#include <cstdlib>
#include <new>

#include "runtime/cache/cache_directory.h"
#include "templates/common/operands.h"
#include "tests/runtime/fakes/call.h"
#include "tests/support/processes.h"
#include "tests/support/scratch.h"

namespace {
thread_local std::size_t allocations = 0;
}

void* operator new(std::size_t bytes) {
  ++allocations;
  if (void* memory = std::malloc(bytes)) return memory;
  throw std::bad_alloc();
}
void* operator new(std::size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  return std::malloc(bytes);
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t /*bytes*/) noexcept { std::free(memory); }

namespace kiln::test {
namespace {

namespace fake = fake_driver;
using testing::HasSubstr;

constexpr const char* kSmall =
    R"({"op": "cross_entropy", "classes": 64, "rows": 2048, "reduction": "none"})";
constexpr const char* kWide =
    R"({"op": "cross_entropy", "classes": 128256, "rows": 1, "reduction": "none"})";

class OnFakeDriver : public testing::Test, protected Scratch {
 protected:
  void TearDown() override {
    EXPECT_EQ(fake::state().loaded_libraries, 0);
    fake::state().multiprocessors = 132;
    fake::state().largest_cluster = 16;
    fake::set_current_context(nullptr);
  }

  Runtime builder() const { return Runtime({.cache_dir = path("cache")}); }
  Runtime server() const {
    return Runtime({.cache_dir = "", .cache_path = path("cache"), .jit = "off"});
  }
};

TEST_F(OnFakeDriver, TheFirstCallIsOnOneGpuAndTheSecondOnAnother) {
  Runtime runtime({.cache_dir = ""});
  for (const int gpu : {0, 1, 0}) {
    // A gradient of this width is staged in shared memory, which is reserved on each GPU.
    FakeCall({.classes = 128256, .gpu = gpu, .grad = true})(runtime);
    EXPECT_EQ(fake::last_launch().gpu, gpu);
  }
  EXPECT_EQ(runtime.counters().compiled, 1);
}

TEST_F(OnFakeDriver, TheCallersContextStaysCurrent) {
  Runtime runtime = builder();
  for (CUcontext current : {CUcontext{}, fake::primary_context(0), fake::primary_context(1)}) {
    fake::set_current_context(current);
    FakeCall({.gpu = 1})(runtime, {.stream = fake::stream_on(1)});
    FakeCall({.gpu = 0})(runtime);
    EXPECT_EQ(fake::current_context(), current);
  }
  EXPECT_THROW(FakeCall({.gpu = 0})(runtime, {.stream = fake::stream_on(1)}), Error);
}

TEST_F(OnFakeDriver, PollingNeverWaitsAndKeepsAFaultThroughACapture) {
  using device::FaultKind;
  Runtime runtime = builder();
  const auto poll = [&] { runtime.poll_faults(gpu(0), {.stream = fake::stream_on(0)}); };
  poll();
  const int waits = fake::state().host_waits;
  auto& word = *static_cast<device::Fault*>(fake::state().mapped_memory.load());
  word = {FaultKind::kPending, 3, -1};
  EXPECT_NO_THROW(poll());
  word.kind = FaultKind::kTarget;
  fake::state().capturing = fake::stream_on(0);
  EXPECT_NO_THROW(poll());
  fake::state().capturing = nullptr;
  EXPECT_THAT(poll, testing::ThrowsMessage<Error>(HasSubstr("target is -1 in row 3")));
  EXPECT_NO_THROW(poll());
  EXPECT_EQ(fake::state().host_waits, waits);
}

TEST_F(OnFakeDriver, AStreamWaitsForAnotherUnlessThatWouldSpoilACapture) {
  Runtime runtime = builder();
  const int before = fake::state().stream_waits;
  runtime.stream_wait(gpu(0), fake::stream_on(0), nullptr);
  EXPECT_EQ(fake::state().stream_waits, before + 1);
  runtime.stream_wait(gpu(0), fake::stream_on(0), fake::stream_on(0));
  fake::state().capturing = fake::stream_on(0);
  EXPECT_FALSE(runtime.stream_wait(gpu(0), fake::stream_on(0), nullptr));
  EXPECT_EQ(fake::state().stream_waits, before + 1);
  EXPECT_TRUE(runtime.stream_wait(gpu(0), nullptr, fake::stream_on(0)));
  fake::state().capturing = nullptr;
  EXPECT_EQ(fake::state().stream_waits, before + 2);
}

TEST_F(OnFakeDriver, TwoWidthsOfOneTemplateEachLaunchTheirOwnKernel) {
  Runtime runtime = builder();
  std::vector<std::size_t> launched;
  for (const int classes : {64, 128, 64, 128}) {
    FakeCall({.classes = classes})(runtime);
    launched.push_back(fake::last_launch().cubin_hash);
  }
  EXPECT_NE(launched[0], launched[1]);
  EXPECT_THAT(launched, testing::ElementsAre(launched[0], launched[1], launched[0], launched[1]));
}

TEST_F(OnFakeDriver, ACubinThatTheDriverRejectsIsRebuilt) {
  Runtime first = builder();
  FakeCall({})(first);
  const runtime::CacheDirectory directory(path("cache"));
  const auto file = directory.files().at(0);
  runtime::Entry entry = directory.read(file.path);
  runtime::CacheDirectory::remove(file);
  entry.binary = "a cubin of the future";
  directory.write(entry, "nvrtc-99.0");

  Runtime second = builder();
  FakeCall({})(second);
  EXPECT_EQ(second.counters().cache_faults, 1);
  EXPECT_EQ(second.counters().compiled, 1);
}

TEST_F(OnFakeDriver, APrewarmedCacheServesOffsetViewsSmallerPartsAndRefusedClusters) {
  builder().prewarm({.manifest = kWide, .archs = {"sm_90a"}});
  const auto fallbacks_at = [&](std::uintptr_t offset) {
    Runtime runtime = server();
    FakeCall({.rows = 1, .classes = 128256, .offset = offset})(runtime);
    return runtime.counters().fallbacks;
  };
  EXPECT_EQ(fallbacks_at(0), 0);
  ASSERT_GT(fake::last_launch().cluster, 1);
  EXPECT_EQ(fallbacks_at(2), 0);  // With no gradient, the fallback is its own best plan.

  fake::state().multiprocessors = 16;
  EXPECT_NO_THROW(fallbacks_at(0));
  fake::state().largest_cluster = 1;
  EXPECT_EQ(fallbacks_at(0), 1);
  EXPECT_EQ(fake::last_launch().cluster, 1);
}

TEST_F(OnFakeDriver, LoadingLeavesTrafficNothingToRead) {
  std::vector<std::pair<std::size_t, std::size_t>> steps;
  builder().prewarm({.manifest = kSmall,
                     .archs = {"sm_90a"},
                     .progress = [&](auto done, auto total) { steps.emplace_back(done, total); }});
  EXPECT_THAT(steps, testing::ElementsAre(std::pair(0, 2), std::pair(1, 2), std::pair(2, 2)));
  Runtime runtime = server();
  runtime.load(kSmall, gpu(1));
  EXPECT_EQ(fake::state().loaded_libraries, 2);
  std::filesystem::remove_all(path("cache"));
  for (const std::uintptr_t offset : {0, 2})
    EXPECT_EQ(FakeCall({.gpu = 1, .offset = offset}).status_on(runtime), KILN_OK);

  EXPECT_THAT([&] { runtime.load(std::string(kSmall) + "\n" + kWide, gpu(1)); },
              testing::ThrowsMessage<Error>(AllOf(HasSubstr("line 2"), Not(HasSubstr("line 1")))));
}

TEST_F(OnFakeDriver, AWarmCallAllocatesNothing) {
  Runtime runtime({.cache_dir = path("cache"), .log_level = "debug", .record = path("manifest")});
  const FakeCall call({.grad = true});
  call(runtime);
  const std::size_t before = allocations;
  ASSERT_GT(before, 0);
  call(runtime);
  call(runtime, {.stream = fake::stream_on(0)});
  EXPECT_EQ(allocations, before);
  EXPECT_EQ(runtime.counters().hits, 2);
}

TEST(Forking, AfterPrewarmingTheChildCanUseTheGpu) {
  in_new_process([] {
    const Scratch scratch;
    Runtime runtime({.cache_dir = scratch.path("cache"), .jit = "off"});
    runtime.prewarm({.manifest = kSmall, .archs = {"sm_90a"}});
    EXPECT_FALSE(fake::state().initialised);
    EXPECT_TRUE(Child([&] { FakeCall({})(runtime); }).succeeds());
  });
}

TEST(Forking, AfterACallTheChildIsToldWhyItCannot) {
  Runtime runtime({.cache_dir = ""});
  FakeCall({})(runtime);
  EXPECT_TRUE(Child([&] {
                EXPECT_THAT([&] { FakeCall({})(runtime); },
                            testing::ThrowsMessage<Error>(HasSubstr("forked")));
              }).succeeds());
}

TEST(Serving, NeverOpensNvrtc) {
  in_new_process([] {
    const Scratch scratch;
    const RuntimeOptions options = {.cache_dir = scratch.path("cache"), .jit = "off"};
    ASSERT_TRUE(Child([&] {
                  Runtime(options).prewarm({.manifest = kSmall, .archs = {"sm_90a"}});
                }).succeeds());
    Runtime runtime(options);
    EXPECT_EQ(FakeCall({}).status_on(runtime), KILN_OK);
    EXPECT_EQ(FakeCall({.classes = 128}).status_on(runtime), KILN_NOT_CACHED);
    EXPECT_THAT(scratch.read("/proc/self/maps"),
                AllOf(HasSubstr("libcuda"), Not(HasSubstr("libnvrtc")), Not(HasSubstr("LLVM"))));
  });
}

}  // namespace
}  // namespace kiln::test
