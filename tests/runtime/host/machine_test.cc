// Scheduling, and the mechanisms that primitives are made of.
#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cfenv>
#include <thread>

#include "tests/runtime/host/small_kernel.h"

namespace kiln::test {
namespace {

using testing::Each;
using testing::ElementsAre;

void expect_in_any_order(const SmallKernel& kernel, const Words& expected) {
  for (int seed = 0; seed < 4; ++seed) EXPECT_EQ(kernel.run(seed), expected) << "seed " << seed;
}

// Each thread gets the sum of the block's thread indices, plus the block's index.
SmallKernel block_sum() {
  return SmallKernel(R"(
    int* sums = static_shared<int, 2>();
    const int sum = sum_lanes<32>(t);
    if (lane_index() == 0) sums[warp_index()] = sum;
    sync_block();
    mine = sums[0] + sums[1] + block_index();)",
                     {.blocks = 50});
}

Words block_sums() {
  return words_of(50 * 64, [](int i) { return 63 * 32 + i / 64; });
}

TEST(HostMachine, EachBlockHasItsOwnSharedMemory) {
  expect_in_any_order(block_sum(), block_sums());
}

TEST(HostMachine, LocalsSurviveWhileOthersUseTheStack) {
  const SmallKernel kernel(R"(
    volatile u32 locals[3000];
    for (int i = 0; i < 3000; ++i) locals[i] = t;
    sync_block();
    for (int i = 0; i < 3000; ++i) mine += locals[i];)");
  expect_in_any_order(kernel, words_of(64, [](int t) { return 3000 * t; }));
}

TEST(HostMachine, ExitedThreadsLeaveTheBarriers) {
  const SmallKernel kernel(R"(
    if (t % 4 == 0) return;
    cluster_arrive();
    if (t % 4 == 1) return;
    mine = 1;
    sync_block();
    cluster_wait();
    cluster_arrive();
    cluster_wait();
    mine += words[(1 - block_index()) * 70 + t] > 0;)",
                           {.threads = 70, .blocks = 2, .cluster = 2});
  expect_in_any_order(kernel, words_of(140, [](int i) { return i % 70 % 4 < 2 ? 0 : 2; }));
}

TEST(HostMachine, TheLargestClustersRunSideBySide) {
  const SmallKernel kernel(R"(
    u32* slots = static_cast<u32*>(dynamic_shared());
    cluster_arrive_relaxed();
    cluster_wait();
    *in_block(slots + 1023 - t, (block_index() + 1) % 16) = block_index() * 1024 + t;
    cluster_arrive();
    cluster_wait();
    mine = slots[t];)",
                           {.threads = 1024, .blocks = 64, .cluster = 16, .shared_bytes = 4096});
  expect_in_any_order(kernel, words_of(64 * 1024, [](int i) {
                        const int block = i / 1024;
                        return (block / 16 * 16 + (block + 15) % 16) * 1024 + 1023 - i % 1024;
                      }));
}

TEST(HostMachine, AtomicsHoldAcrossCores) {
  const SmallKernel kernel(R"(
    u64* count = reinterpret_cast<u64*>(words);
    for (u64 seen = 0, found; (found = atomic_compare_and_swap(count, seen, seen + 1)) != seen;) {
      seen = found;
    })",
                           {.blocks = 2000});
  EXPECT_EQ(kernel.run()[0], 2000 * 64);
}

TEST(HostMachine, LanesExchangeStructs) {
  const SmallKernel kernel(R"(
    struct Fragment { u32 parts[9]; } fragment;
    for (int round = 0; round < 3; ++round) {
      for (int i = 0; i < 9; ++i) fragment.parts[i] = t * i + round;
      mine += host::exchange(fragment)[31 - lane_index()].parts[8];
    })");
  expect_in_any_order(kernel, words_of(64, [](int t) { return 3 * 8 * (t ^ 31) + 3; }));
}

TEST(HostMachine, WarpsPassWorkThroughConditions) {
  const SmallKernel kernel(R"(
    int* turn = static_shared<int, 1>();
    if (t == 0) *turn = 0;
    sync_block();
    for (int round = 0; round < 3; ++round) {
      host::wait_until("it is its turn", [&] { return *turn % 64 == 63 - t; });
      mine += (*turn)++;
    })");
  expect_in_any_order(kernel, words_of(64, [](int t) { return 3 * (63 - t) + 3 * 64; }));
}

TEST(HostMachine, GroupsCompleteOldestFirstAndOnlyWhenWaitedFor) {
  const SmallKernel kernel(R"(
    if (t != 0) return;
    constexpr auto kQueue = host::Queue::kCopies;
    u32 digits = 0;
    const auto append = [&](u32 d) { host::defer(kQueue, [&, d] { digits = digits * 10 + d; }); };
    append(1), append(2), host::commit(kQueue);
    append(3), host::commit(kQueue);
    host::commit(kQueue);
    append(4);
    for (int i = 0; i < 4; ++i) host::complete(kQueue, 3 - i), words[i] = digits;
    host::commit(kQueue), host::complete(kQueue, 0), words[4] = digits;)",
                           {.threads = 5});
  EXPECT_THAT(kernel.run(), ElementsAre(0, 12, 123, 123, 1234));
}

TEST(HostMachine, BackgroundWorkRunsOnlyWhenNoThreadCan) {
  const SmallKernel kernel(R"(
    u32* inbox = static_shared<u32, 1>();
    *inbox = 0;
    cluster_arrive(), cluster_wait();
    if (t == 0) {
      host::defer(host::Queue::kBackground,
                  [=] { *in_block(inbox, 1 - block_index()) = 10 + block_index(); });
    }
    cluster_arrive(), cluster_wait();
    const u32 early = *inbox;
    host::wait_until("the inbox is full", [&] { return *inbox != 0; });
    mine = 100 * early + *inbox;
    cluster_arrive(), cluster_wait();)",
                           {.blocks = 2, .cluster = 2});
  expect_in_any_order(kernel, words_of(128, [](int i) { return i < 64 ? 11 : 10; }));
}

TEST(HostMachine, ALongStallAsksThreadsSeldomAndAShortOneDoesNoSpareWork) {
  const SmallKernel kernel(R"(
    if (t != 0) return;
    u32* done = static_shared<u32, 1>();
    *done = 0;
    for (int i = 0; i < 1000; ++i) host::defer(host::Queue::kBackground, [=] { ++*done; });
    host::wait_until("three are done", [&] { return *done >= 3; });
    words[0] = *done;
    host::wait_until("all are done", [&] { return ++words[1], *done == 1000; });)",
                           {.threads = 2});
  EXPECT_THAT(kernel.run(), ElementsAre(3, testing::Lt(50)));
}

TEST(HostMachine, TheOrderDependsOnTheSeedAlone) {
  const SmallKernel kernel("mine = ++*static_shared<u32, 1>();", {.blocks = 40});
  EXPECT_EQ(kernel.run(), words_of(40 * 64, [](int i) { return i % 64; }));
  EXPECT_EQ(kernel.run(5), kernel.run(5));
  EXPECT_NE(kernel.run(5), kernel.run(6));
}

TEST(HostMachine, ThreadsCompileAndLaunchAtOnce) {
  const SmallKernel shared = block_sum();
  std::vector<std::jthread> callers(4);
  for (std::jthread& caller : callers) {
    caller = std::jthread([&] {
      EXPECT_EQ(block_sum().binary(), shared.binary());
      expect_in_any_order(shared, block_sums());
    });
  }
}

TEST(HostMachine, AForkedChildCompilesAndLaunches) {
  ASSERT_EQ(block_sum().run(), block_sums());
  const pid_t child = fork();
  if (child == 0) _exit(block_sum().run() == block_sums() ? 0 : 1);
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
}

TEST(HostMachine, TheCallersRoundingModeIsIgnoredAndKept) {
  constexpr std::uint32_t kOne = 0x3f800000;
  const SmallKernel kernel("mine = bits_of(float_from_bits(mine) + 0x1p-30F);", {.blocks = 8});
  std::fesetround(FE_UPWARD);
  const Words sums = kernel.run(0, Words(8 * 64, kOne));
  EXPECT_EQ(std::fegetround(), FE_UPWARD);
  std::fesetround(FE_TONEAREST);
  EXPECT_THAT(sums, Each(kOne));
}

TEST(HostMachine, RefusesLaunchesThatAGpuWould) {
  EXPECT_THAT(SmallKernel("", {.threads = 1025}).error(), says("1025 threads"));
  EXPECT_THAT(SmallKernel("", {.shared_bytes = 1 << 20}).error(), says("bytes of shared memory"));
  EXPECT_THAT(SmallKernel("", {.blocks = 3, .cluster = 2}).error(), says("clusters of 2"));
  EXPECT_THROW(SmallKernel("", {.blocks = 32, .cluster = 32}).run(), runtime::ClusterRefused);
}

}  // namespace
}  // namespace kiln::test
