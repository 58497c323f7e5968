// Each check catches a planted fault, and passes the mended kernel.
#include <gtest/gtest.h>

#include <csignal>
#include <set>

#include "tests/runtime/host/small_kernel.h"

namespace kiln::test {
namespace {

using testing::Each;

constexpr std::uint32_t kPoisonWord = 0xffffffff;
constexpr int kSeeds = 16;
constexpr Shape kPair = {.threads = 32, .blocks = 2, .cluster = 2};

// One text gives both kernels, as it can test `kFaulty`.
struct Planted {
  explicit Planted(const std::string& body, Shape shape = {})
      : faulty("constexpr bool kFaulty = true;" + body.substr(1), shape),
        mended("constexpr bool kFaulty = false;" + body.substr(1), shape) {
    for (int seed = 0; seed < kSeeds; ++seed) EXPECT_EQ(mended.error(seed), "") << "seed " << seed;
  }

  SmallKernel faulty;
  SmallKernel mended;
};

std::string error_in(const std::string& body, Shape shape = {}) {
  return Planted(body, shape).faulty.error();
}

TEST(HostChecks, DeadlockListsWhereThreadsWait) {
  const std::string error = error_in(R"(
    int* flag = static_shared<int, 1>();
    if (t == 0 && !kFaulty) *flag = 1;
    if (t == 40) host::wait_until("the flag is set", [&] { return *flag == 1; });
    sync_block();)");
  EXPECT_EQ(error,
            "kernel small, block 0, thread 0: deadlock:\n"
            "  thread 0 of block 0, with 62 more, waits until its block arrives, in sync_block at "
            "kernel.cu:4, from kernel.cu:100\n"
            "  thread 40 of block 0 waits until the flag is set, in wait_until at kernel.cu:3, "
            "from kernel.cu:100");
}

TEST(HostChecks, DeadlockBetweenTheBlockAndClusterBarriers) {
  EXPECT_THAT(error_in(R"(
    if (t == 0 && kFaulty) sync_block();
    cluster_arrive();
    cluster_wait();)",
                       kPair),
              says("deadlock", "its block arrives", "its cluster arrives"));
}

TEST(HostChecks, BarrierReachedByTwoCalls) {
  EXPECT_THAT(error_in(R"(
    if (kFaulty ? t < 32 : block_index() == 0) sync_block();
    else sync_block();)"),
              says("thread 32: divergent barrier: it is in sync_block at kernel.cu:2",
                   "thread 0 is in sync_block at kernel.cu:1"));
}

TEST(HostChecks, ShuffleReachedThroughTwoCallsOfOneHelper) {
  EXPECT_THAT(error_in(R"(
    if (t < (kFaulty ? 16 : 32)) mine = shuffle(t, 0);
    else mine = shuffle(t, 0);)"),
              says("thread 16: divergent warp", "shuffle_word at lanes.cuh:", "from kernel.cu:1,",
                   "from kernel.cu:2,"));
}

TEST(HostChecks, LanesInDifferentKindsOfOperation) {
  EXPECT_THAT(error_in(R"(
    mine = t < (kFaulty ? 7 : 32) ? ballot(true) : shuffle_word(t, 0);)"),
              says("thread 7: divergent warp", "ballot", "shuffle_word"));
  EXPECT_THAT(error_in(R"(
    if (t >= (kFaulty ? 39 : 32)) sync_warp();
    sync_block();)"),
              says("thread 39: deadlock in a divergent warp", "sync_warp", "sync_block"));
}

TEST(HostChecks, LaneThatExitsBeforeOrDuringAShuffle) {
  EXPECT_THAT(error_in(R"(
    if (t < (kFaulty ? 3 : 32)) return;
    mine = shuffle_word(t, 31);)"),
              says("thread 3: divergent warp: only 29 of its lanes are left"));
  EXPECT_THAT(error_in(R"(
    if (t >= (kFaulty ? 30 : 32)) return;
    mine = shuffle_word(t, 0);)"),
              says("thread 30: divergent warp: it has exited, but thread 0 is in shuffle_word"));
}

TEST(HostChecks, MisalignedGlobalAccess) {
  EXPECT_THAT(error_in(R"(
    if (t == 5) mine = load_global<16>(words + (kFaulty ? 2 : 4)).words[0];)"),
              says("thread 5: misaligned access", "multiple of 16", "load_global at kernel.cu:1"));
  EXPECT_THAT(error_in(R"(
    if (t == 5) store_global(words + (kFaulty ? 1 : 2), Bits<8>{});)"),
              says("thread 5: misaligned access", "multiple of 8", "store_global"));
}

TEST(HostChecks, MisalignedDereferenceOfAVector) {
  const std::string prefix = R"(
    auto* vector = reinterpret_cast<Bits<16>*>(static_cast<u32*>(dynamic_shared()) + kFaulty);)";
  for (const char* access : {"\n mine = vector->words[0];", "\n *vector = {{mine, 1, 2, 3}};",
                             "\n *reinterpret_cast<Bits<16>*>(words) = *vector;"}) {
    EXPECT_THAT(error_in(prefix + access, {.shared_bytes = 32}),
                says("thread 0: misaligned access", "multiple of 16", "at kernel.cu:2"));
  }
}

TEST(HostChecks, AsynchronousCopyToABadPlace) {
  const auto copy_to = [](const std::string& offset) {
    return error_in("\n copy_async(static_cast<char*>(dynamic_shared()) + " + offset + ", words);",
                    {.shared_bytes = 64});
  };
  EXPECT_THAT(copy_to("(kFaulty ? 8 : 16)"), says("misaligned access", "copy_async"));
  EXPECT_THAT(copy_to("(kFaulty ? 64 : 48)"), says("shared memory overrun", "copy_async"));
}

TEST(HostChecks, RemoteMemoryOfABlockThatMayNotHaveStarted) {
  EXPECT_THAT(error_in(R"(
    cluster_arrive_relaxed();
    if (!kFaulty) cluster_wait();
    *in_block(static_shared<int, 1>(), 1) = t;
    if (kFaulty) cluster_wait();
    cluster_arrive();
    cluster_wait();)",
                       kPair),
              says("block 0, thread 0: remote shared memory of block 1", "to have started"));
}

TEST(HostChecks, RemoteMemoryOfABlockThatHasExited) {
  EXPECT_THAT(error_in(R"(
    cluster_arrive();
    cluster_wait();
    mine = *in_block(static_shared<u32, 1>(), 1 - block_index());
    if (kFaulty) return;
    cluster_arrive();
    cluster_wait();)",
                       kPair),
              says("remote shared memory of block", "which has exited"));
}

TEST(HostChecks, RemoteMemoryThatDoesNotExist) {
  EXPECT_THAT(error_in("\n in_block(static_shared<u32, 1>(), kFaulty ? 1 : 0);"),
              says("there is no rank 1 in a cluster of 1"));
  EXPECT_THAT(error_in("\n in_block(kFaulty ? words : static_shared<u32, 1>(), 0);"),
              says("in none of the block's arrays"));
}

TEST(HostChecks, ClusterBarrierWhoseHalvesDoNotAlternate) {
  EXPECT_THAT(error_in("\n if (!kFaulty) cluster_arrive(); cluster_wait();", kPair),
              says("with no arrival"));
  EXPECT_THAT(
      error_in("\n cluster_arrive(); if (!kFaulty) cluster_wait(); cluster_arrive();", kPair),
      says("a second arrival"));
}

TEST(HostChecks, WritePastSharedMemory) {
  EXPECT_THAT(
      error_in("\n static_cast<int*>(dynamic_shared())[t + kFaulty] = 0;", {.shared_bytes = 256}),
      says("block 0: shared memory overrun: byte 256 of a dynamic array of 256 bytes"));
  EXPECT_THAT(error_in("\n static_shared<int, 64>()[t + kFaulty] = 0;"),
              says("byte 256 of a static array of 256 bytes"));
  EXPECT_THAT(error_in("\n static_shared<char, 48 * 1024 + kFaulty>();"),
              says("static shared memory exceeds 49152 bytes"));
}

TEST(HostChecks, BackgroundWorkThatNobodyWaitsFor) {
  EXPECT_THAT(error_in(R"(
    int* done = static_shared<int, 1>();
    if (t == 9) host::defer(host::Queue::kBackground, [=] { *done = 1; });
    if (!kFaulty) host::wait_until("it is done", [&] { return *done == 1; });)"),
              says("thread 9: its cluster exited without waiting for defer at kernel.cu:2"));
}

TEST(HostChecks, TheLowestFailingBlockIsReported) {
  const SmallKernel kernel(R"(if (block_index() >= 37) host::fail("planted {} {:#x}", t, 255);)",
                           {.blocks = 200});
  for (int repeat = 0; repeat < 20; ++repeat) {
    EXPECT_THAT(kernel.error(), says("block 37, thread 0: planted 0 0xff"));
  }
}

TEST(HostChecks, SharedMemoryStartsAsPoisonInEveryBlock) {
  const SmallKernel kernel(R"(
    u32& fixed = static_shared<u32, 64>()[t];
    u32& sized = static_cast<u32*>(dynamic_shared())[t];
    mine = fixed & sized;
    fixed = sized = 0;)",
                           {.blocks = 100, .shared_bytes = 256});
  EXPECT_THAT(kernel.run(), Each(kPoisonWord));
}

TEST(HostChecks, LocalsAndScratchStartAsPoison) {
  EXPECT_THAT(SmallKernel("float unset[64]; mine = bits_of(unset[t]);").run(), Each(kPoisonWord));

  runtime::HostDevice device;
  auto* scratch = static_cast<std::uint32_t*>(device.acquire_scratch(100 * 4, nullptr));
  EXPECT_THAT(Words(scratch, scratch + 100), Each(kPoisonWord));
  device.release_scratch(scratch, nullptr);
}

TEST(HostChecks, ACopyArrivesOnlyAtItsWait) {
  const Planted planted(R"(
    u32* slot = static_cast<u32*>(dynamic_shared());
    if (t != 0) return;
    *slot = 1;
    copy_async(slot, words);
    if (!kFaulty) wait_for_copies();
    mine = *slot;)",
                        {.shared_bytes = 16});
  EXPECT_EQ(planted.faulty.run(0, {7})[0], kPoisonWord);
  EXPECT_EQ(planted.mended.run(0, {7})[0], 7);
}

TEST(HostChecks, ShufflingExposesAMissingBarrierThatTheDefaultOrderHides) {
  for (const std::string barrier : {"sync_block();", "sync_warp();"}) {
    const Planted planted(R"(
      u32* slot = static_shared<u32, 1>();
      if (t == 0) *slot = 7;
      if (!kFaulty) )" + barrier +
                              "mine = *slot;",
                          {.threads = barrier == "sync_warp();" ? 32 : 128});
    EXPECT_THAT(planted.faulty.run(), Each(7));
    std::set<Words> results;
    for (int seed = 1; seed <= kSeeds; ++seed) {
      results.insert(planted.faulty.run(seed));
      EXPECT_THAT(planted.mended.run(seed), Each(7));
    }
    EXPECT_THAT(results, testing::Contains(testing::Contains(kPoisonWord)));
  }
}

// Each frame is larger than a page, so a guard that could be stepped over would be.
TEST(HostChecksDeathTest, StackOverflowHitsAGuard) {
  const SmallKernel kernel(R"(
    struct Deep {
      [[gnu::noinline]] static u32 descend(u32 depth) {
        volatile u32 frame[5000];
        frame[0] = depth;
        return depth == 0 ? 0 : descend(depth - 1) + frame[0];
      }
    };
    mine = Deep::descend(mine);)",
                           {.threads = 1});
  EXPECT_EQ(kernel.run(0, {40}), Words{820});
  const auto overflow = [&] {
    std::signal(SIGSEGV, SIG_DFL);  // A sanitizer's handler would exit instead.
    kernel.run(0, {60});
  };
  EXPECT_EXIT(overflow(), testing::KilledBySignal(SIGSEGV), "");
}

}  // namespace
}  // namespace kiln::test
