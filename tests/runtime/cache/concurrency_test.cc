// Many threads on one runtime, and compiling in the background.
#include <gmock/gmock.h>

#include <atomic>
#include <thread>

#include "runtime/support/parallel.h"
#include "tests/runtime/fakes/call.h"
#include "tests/runtime/fakes/driver.h"
#include "tests/runtime/fakes/rig.h"
#include "tests/support/processes.h"
#include "tests/support/scratch.h"

// NVRTC is not instrumented, so ThreadSanitizer cannot see how it publishes its own mutexes.
// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" [[gnu::visibility("default")]] const char* __tsan_default_suppressions() {
  return "called_from_lib:libnvrtc.so";
}

namespace kiln::test {
namespace {

using runtime::Jit;
using runtime::parallel_for;

constexpr int kThreads = 8;

// A compiler that is stuck on the kernel for 64 classes until it is let go.
struct Gate {
  Machine machine() {
    return {.on_compile = [this](const std::string& source) {
      if (source.find("kThreadsPerRow = 4;") == std::string::npos) return;
      reached = true;
      wait_until([&] { return open.load(); });
    }};
  }

  void wait_until_reached() const {
    wait_until([&] { return reached.load(); });
  }

  std::atomic<bool> reached = false;
  std::atomic<bool> open = false;
};

Machine failing_once() {
  return {.on_compile = [failed = std::make_shared<std::atomic<bool>>()](const std::string&) {
    if (!failed->exchange(true)) throw runtime::Error(KILN_COMPILE_FAILED, "the log");
  }};
}

TEST(MemoryCache, ConcurrentFirstCallsCompileOnce) {
  std::atomic<int> arrived = 0;
  Rig rig({}, {.on_compile = [&](const std::string&) {
            wait_until([&] { return arrived == kThreads; });
          }});
  std::vector<const runtime::LoadedPlan*> plans(kThreads);
  parallel_for(kThreads, kThreads, [&](std::size_t thread) {
    ++arrived;
    plans[thread] = &rig.call(small_problem());
  });
  EXPECT_THAT(plans, testing::Each(plans[0]));
  EXPECT_EQ(rig.counters().compiled, 1);
}

TEST(MemoryCache, ACompileHoldsUpNoOtherProblem) {
  Gate gate;
  const Scratch scratch;
  Rig rig({.cache_dir = scratch.path("cache")}, gate.machine());
  rig.call(small_problem(128));
  const std::jthread stuck([&] { rig.call(small_problem()); });
  gate.wait_until_reached();
  rig.call(small_problem(128));
  rig.call(small_problem(256));
  EXPECT_EQ(rig.counters().compiled, 2);
  gate.open = true;
}

TEST(MemoryCache, AFailedCompileIsTriedAgain) {
  Rig rig({}, failing_once());
  EXPECT_EQ(rig.status_of(small_problem()), KILN_COMPILE_FAILED);
  EXPECT_EQ(rig.status_of(small_problem()), KILN_OK);
}

TEST(MemoryCache, NoHitIsLost) {
  constexpr int kCalls = 10'000;
  Rig rig;
  rig.call(small_problem());
  parallel_for(kThreads, kThreads, [&](std::size_t) {
    for (int call = 0; call < kCalls; ++call) rig.call(small_problem());
  });
  EXPECT_EQ(rig.counters().hits, kThreads * kCalls);
  EXPECT_EQ(rig.counters().misses, 1);
}

TEST(MemoryCache, RuntimesShareADirectoryWhileItIsEvictedFrom) {
  const Scratch scratch;
  const runtime::Options options = {.cache_dir = scratch.path("cache"),
                                    .cache_max_bytes = 8000,
                                    .record = scratch.path("manifest")};
  Rig first(options);
  Rig second(options);
  parallel_for(kThreads, kThreads, [&](std::size_t thread) {
    Rig& rig = thread % 2 == 0 ? first : second;
    for (int i = 0; i < 32; ++i) {
      const int width = 8 * (1 + (i + 3 * static_cast<int>(thread)) % 32);
      EXPECT_EQ(rig.status_of(small_problem(width)), KILN_OK);
    }
  });
  EXPECT_EQ(std::ranges::count(scratch.read("manifest"), '\n'), 32);
  EXPECT_LT(runtime::CacheDirectory(options.cache_dir).files().size(), 32);
}

TEST(Background, AMissIsNotReadyUntilItsKernelsAre) {
  Gate gate;
  Rig rig({.jit = Jit::kBackground}, gate.machine());
  parallel_for(kThreads, kThreads,
               [&](std::size_t) { EXPECT_EQ(rig.status_of(small_problem()), KILN_NOT_READY); });
  gate.wait_until_reached();
  EXPECT_EQ(rig.status_of(small_problem()), KILN_NOT_READY);
  gate.open = true;
  rig.services().background->wait();
  EXPECT_EQ(rig.status_of(small_problem()), KILN_OK);
  EXPECT_EQ(rig.counters().compiled, 1);
  EXPECT_EQ(rig.counters().misses, kThreads + 1);
}

TEST(Background, ACachedKernelIsServedWhileAnotherCompiles) {
  const Scratch scratch;
  Rig({.cache_dir = scratch.path("cache")}).call(small_problem(128));
  Gate gate;
  Rig rig({.cache_dir = scratch.path("cache"), .jit = Jit::kBackground}, gate.machine());
  EXPECT_EQ(rig.status_of(small_problem()), KILN_NOT_READY);
  gate.wait_until_reached();
  EXPECT_EQ(rig.status_of(small_problem(128)), KILN_OK);
  gate.open = true;
}

TEST(Background, AFailureReachesTheNextCallAndIsThenTriedAgain) {
  Rig rig({.jit = Jit::kBackground}, failing_once());
  for (const kiln_status status : {KILN_NOT_READY, KILN_COMPILE_FAILED, KILN_NOT_READY, KILN_OK}) {
    EXPECT_EQ(rig.status_of(small_problem()), status);
    rig.services().background->wait();
  }
}

TEST(Background, ARefusedClusterIsCompiledAgainSmaller) {
  Rig rig({.jit = Jit::kBackground}, {.largest_cluster = 4});
  wait_until([&] { return rig.status_of(ToyProblem{}) == KILN_OK; });
  EXPECT_EQ(rig.call(ToyProblem{}).plan().launches[0].kernel.cluster, 4);
}

TEST(Background, StoppingFinishesWhatHasBegunAndDropsTheRest) {
  Gate gate;
  Rig rig({.jit = Jit::kBackground}, gate.machine());
  EXPECT_EQ(rig.status_of(small_problem()), KILN_NOT_READY);
  gate.wait_until_reached();
  std::jthread stopper([&] { rig.services().background->stop(); });
  // A queue that has been told to stop takes no more jobs.
  int job = 0;
  wait_until([&] {
    const std::string name = std::to_string(++job);
    rig.services().background->start(name, [] { ADD_FAILURE() << "a dropped job ran"; });
    return !rig.services().background->is_unfinished(name);
  });
  gate.open = true;
  stopper.join();
  EXPECT_EQ(rig.counters().compiled, 1);
}

// The rest use the whole library, with NVRTC and a fake driver.

TEST(WholeRuntime, ThreadsCallOnTwoGpusAndReadTheCounters) {
  constexpr int kCalls = 1000;
  std::vector<std::string> messages;
  Runtime runtime({.cache_dir = "",
                   .log = [&](kiln_log_level, const char* text) { messages.emplace_back(text); }});
  parallel_for(kThreads, kThreads, [&](std::size_t thread) {
    const int gpu = static_cast<int>(thread % 2);
    const FakeCall call({.classes = thread < kThreads / 2 ? 64 : 128, .gpu = gpu});
    for (int i = 0; i < kCalls; ++i) {
      call(runtime, {.stream = i % 2 == 0 ? fake_driver::stream_on(gpu) : nullptr});
      ASSERT_EQ(fake_driver::last_launch().gpu, gpu);
    }
    EXPECT_THAT(runtime.metrics(), testing::HasSubstr("kiln_hits_total"));
  });
  EXPECT_EQ(runtime.counters().compiled, 2);
  EXPECT_EQ(messages.size(), 2);
  EXPECT_GE(runtime.counters().hits, kThreads * (kCalls - 1));
}

TEST(WholeRuntime, ItIsDestroyedWithCompilesInFlight) {
  const Scratch scratch;
  {
    Runtime runtime({.cache_dir = scratch.path("cache"), .jit = "background"});
    for (int width = 8; width <= 256; width += 8)
      EXPECT_EQ(FakeCall({.classes = width}).status_on(runtime), KILN_NOT_READY);
    wait_until([&] { return runtime.counters().compiled > 0; });
  }
  const runtime::CacheDirectory directory(scratch.path("cache"));
  EXPECT_THAT(directory.files(), testing::Not(testing::IsEmpty()));
  for (const auto& file : directory.files()) EXPECT_NO_THROW(directory.read(file.path));
}

TEST(WholeRuntime, TheProcessExitsWithCompilesInFlight) {
  in_new_process([] {
    static auto* const never_destroyed = new Runtime({.cache_dir = "", .jit = "background"});
    for (int width = 8; width <= 256; width += 8)
      EXPECT_EQ(FakeCall({.classes = width}).status_on(*never_destroyed), KILN_NOT_READY);
    wait_until([&] { return never_destroyed->counters().compiled > 0; });
  });
}

}  // namespace
}  // namespace kiln::test
