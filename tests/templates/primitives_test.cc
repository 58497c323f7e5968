// Each primitive does on both targets what its comment says.
#include <gmock/gmock.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <random>

#include "tests/support/kernel_test.h"
#include "tests/support/numbers.h"
#include "tests/templates/probe.h"

namespace kiln::test {
namespace {

using Primitives = KernelTest;
using Values = std::vector<double>;
using testing::ElementsAre;

Words random_words(std::size_t count) {
  std::mt19937 random(count);
  Words words(count);
  std::ranges::generate(words, [&] { return static_cast<std::uint32_t>(random()); });
  return words;
}

Values as_floats(const Words& words) {
  Values values;
  for (const std::uint32_t word : words) values.push_back(std::bit_cast<float>(word));
  return values;
}

Values as_halves(DType dtype, const Words& words) {
  const auto bytes = std::as_bytes(std::span(words));
  Values values;
  for (std::size_t i = 0; i < bytes.size(); i += 2) values.push_back(decode(dtype, &bytes[i]));
  return values;
}

// `expression` of the float x, for each of `inputs`.
Values evaluate(const std::string& expression, const Values& inputs) {
  Words words;
  for (const double input : inputs)
    words.push_back(std::bit_cast<std::uint32_t>(static_cast<float>(input)));
  const Probe probe{
      .body = "const float x = float_from_bits(in[i]); out[i] = bits_of(" + expression + ");",
      .threads = 1,
      .blocks = static_cast<int>(inputs.size())};
  return as_floats(probe.run(words, words.size()));
}

void expect_within_ulps(const std::string& expression, double (*exact)(double), double lowest,
                        double highest, double ulps) {
  Values inputs;
  Values expected;
  for (int i = 0; i <= 1000; ++i) {
    inputs.push_back(round_to(DType::kFloat32, std::lerp(lowest, highest, i / 1000.0)));
    expected.push_back(exact(inputs.back()));
  }
  EXPECT_TRUE(all_close(evaluate(expression, inputs), expected, [&](std::size_t i) {
    return (2 * ulps + 1) * rounding_error(DType::kFloat32, expected[i]);
  })) << expression;
}

TEST_F(Primitives, Functions) {
  expect_within_ulps("fast_exp2(x)", std::exp2, -120, 120, 2);
  expect_within_ulps("natural_log(x)", std::log, 0, 1000, 1);
  expect_within_ulps("log_one_plus(x)", std::log1p, -1e-6, 1e-6, 1);
  expect_within_ulps("exp_minus_one(x)", std::expm1, -1e-6, 1e-6, 1);
  expect_within_ulps("hyperbolic_tangent(x)", std::tanh, -10, 10, 2);
  EXPECT_TRUE(all_equal(evaluate("fast_exp2(x)", {0, -INFINITY, -130, 130, NAN}),
                        Values{1, 0, 0, INFINITY, NAN}));
  EXPECT_THAT(evaluate("fmax(x, 1.0F) + fmax(1.0F, x)", {0, 2, NAN}), ElementsAre(2, 4, 2));
  const Probe lowest{"out[i] = lowest_bit(in[i]);", 2};
  EXPECT_THAT(lowest.run({0x80000000, 12}, 2), ElementsAre(31, 2));
  const Probe leading{"out[i] = leading_zeros(in[i]);", 2};
  EXPECT_THAT(leading.run({0x80000000, 12}, 2), ElementsAre(0, 28));
}

TEST_F(Primitives, TheFastTanhIsGoodToElevenBits) {
  for (const double reach : {1e-3, 10.0})
    expect_within_ulps("fast_tanh(x)", std::tanh, -reach, reach, 0x1p13);
  EXPECT_TRUE(all_equal(evaluate("fast_tanh(x)", {-INFINITY, INFINITY, NAN}), Values{-1, 1, NAN}));
}

TEST_F(Primitives, EachBitOfAMaskIsSetOnItsOwn) {
  const Probe probe{
      "u32 mask = 0; for (int bit = 0; bit < 32; ++bit) set_bit_if(mask, bit, in[bit] > in[i]); "
      "out[i] = mask;",
      32};
  const Words words = random_words(32);
  Words masks(32);
  for (int i = 0; i < 32; ++i) {
    for (int bit = 0; bit < 32; ++bit) masks[i] |= words[bit] > words[i] ? 1U << bit : 0;
  }
  EXPECT_EQ(probe.run(words, 32), masks);
}

TEST_F(Primitives, BitsAreCountedAndPairsCompared) {
  const Probe probe{
      "out[0] = count_bits(in[0]); out[1] = fmax_pair<BFloat16>(in[1], in[2]); out[2] = "
      "fmax_pair<Half>(in[1], in[2]);",
      1};
  // A NaN beside a positive number, against two negative ones.
  EXPECT_THAT(probe.run({0x80000013, 0x7fff3c00, 0xc000c000}, 3),
              ElementsAre(4, 0xc0003c00, 0xc0003c00));
}

TEST_F(Primitives, OnlyMultiplyAddIsFused) {
  const Values x = {1 + std::ldexp(1, -13)};
  EXPECT_THAT(evaluate("multiply_add(x, x, -1.0F)", x),
              ElementsAre(std::ldexp(1, -12) + std::ldexp(1, -26)));
  EXPECT_THAT(evaluate("x * x - 1.0F", x), ElementsAre(std::ldexp(1, -12)));
}

TEST_F(Primitives, EverySixteenBitFloatWidensExactlyAndRoundsToEven) {
  for (const auto& [dtype, type] :
       {std::pair{DType::kFloat16, std::string("<Half>")}, {DType::kBFloat16, "<BFloat16>"}}) {
    Words pairs(1 << 15);
    for (std::uint32_t i = 0; i < pairs.size(); ++i) pairs[i] = 2 * i | (2 * i + 1) << 16;
    const Probe widen{
        "const FloatPair pair = unpack_pair" + type +
            "(in[i]); out[2 * i] = bits_of(pair.low); out[2 * i + 1] = bits_of(pair.high);",
        256, 128};
    const Words widened = widen.run(pairs, 1 << 16);
    EXPECT_TRUE(all_equal(as_floats(widened), as_halves(dtype, pairs)));

    // Each value, and the floats at and around the tie above it.
    Words floats;
    for (const double value : as_floats(widened)) {
      const auto tie = static_cast<float>(value + rounding_error(dtype, value));
      for (const float near : {static_cast<float>(value), tie, std::nextafter(tie, INFINITY),
                               std::nextafter(tie, -INFINITY)}) {
        floats.push_back(std::bit_cast<std::uint32_t>(near));
      }
    }
    Values expected = as_floats(floats);
    for (double& value : expected) value = round_to(dtype, value);
    const Probe narrow{"out[i] = pack_pair" + type +
                           "(float_from_bits(in[2 * i]), float_from_bits(in[2 * i + 1]));",
                       256, 512};
    EXPECT_TRUE(all_equal(as_halves(dtype, narrow.run(floats, floats.size() / 2)), expected));
  }
}

TEST_F(Primitives, AccessesMoveTheirSizeAndNoMore) {
  const Words input = random_words(8);
  const Probe probe{R"(
    store_global(out, load_global<16>(in + 4));
    store_global(out + 6, load_global<8>(in));
    store_global(out + 9, load_global<4>(in + 2));
    store_global(out + 10, load_global<2>(in + 3));)",
                    1};
  EXPECT_THAT(probe.run(input, 11),
              ElementsAre(input[4], input[5], input[6], input[7], ~0U, ~0U, input[0], input[1], ~0U,
                          input[2], input[3] | 0xffff0000));
}

TEST_F(Primitives, OneThreadWinsACompareAndSwap) {
  const Words output =
      Probe{"out[2 + i] = atomic_compare_and_swap(reinterpret_cast<u64*>(out), ~0ULL, i) == ~0ULL;",
            64, 8}
          .run({}, 514);
  EXPECT_EQ(std::count(output.begin() + 2, output.end(), 1), 1);
  EXPECT_EQ(output.at(2 + output[0]), 1);
}

TEST_F(Primitives, TheLastToCountSeesWhatTheOthersWrote) {
  const Words input = random_words(200);
  const Probe probe{.body = R"(
    out[3 + i] = in[i];
    if (count_in_order(reinterpret_cast<u64*>(out)) + 1 == 199) {  // It starts as -1.
      out[2] = 0;
      for (int j = 0; j < 200; ++j) out[2] += out[3 + j];
    })",
                    .threads = 1,
                    .blocks = 200};
  EXPECT_EQ(probe.run(input, 203)[2], std::reduce(input.begin(), input.end()));
}

TEST_F(Primitives, RelaxedAdditionsAreNotLost) {
  const Probe probe{R"(
    if (t == 0) out[0] = 0;
    sync_block();
    add_relaxed(out, 3);
    sync_block();
    if (t == 0) out[1] = load_relaxed(out);)",
                    128};
  EXPECT_THAT(probe.run({}, 2), ElementsAre(384, 384));
}

TEST_F(Primitives, LoweringLeavesTheLeastAsUnsigned) {
  const Words input = random_words(128);
  const Probe probe{R"(
    if (t == 0) out[0] = ~0U;
    sync_block();
    lower_relaxed(out, in[t]);)",
                    128};
  EXPECT_THAT(probe.run(input, 1), ElementsAre(std::ranges::min(input)));
}

TEST_F(Primitives, EachCountIsDrawnOnce) {
  const Probe probe{R"(
    if (t == 0) out[0] = 1;
    sync_block();
    out[count_relaxed(out)] = 7;)",
                    128};
  Words expected(129, 7);
  expected[0] = 129;
  EXPECT_EQ(probe.run({}, 129), expected);
}

TEST_F(Primitives, WarpsExchangeWords) {
  const Words input = random_words(64);
  const Probe probe{R"(
    out[3 * i] = shuffle_word(in[i], (t + 5) % 32);
    out[3 * i + 1] = shuffle_word_xor(in[i], 9);
    out[3 * i + 2] = ballot((in[i] & 1) != 0);)",
                    64};
  Words expected;
  for (std::uint32_t t = 0; t < 64; ++t) {
    std::uint32_t votes = 0;
    for (std::uint32_t lane = 0; lane < 32; ++lane)
      votes |= (input[t / 32 * 32 + lane] & 1) << lane;
    expected.insert(expected.end(), {input[t / 32 * 32 + (t + 5) % 32], input[t ^ 9], votes});
  }
  EXPECT_EQ(probe.run(input, expected.size()), expected);
}

TEST_F(Primitives, EachBlockAndTagHasItsOwnSharedMemory) {
  const Words input = random_words(384);
  const Probe probe{R"(
    u32* first = static_shared<u32, 128, int>();
    u32* second = static_shared<u32, 128, float>();
    first[t] = in[i];
    sync_warp();
    second[t] = first[t ^ 31];
    sync_block();
    out[i] = second[t ^ 96] + first[t];)",
                    128, 3};
  Words expected;
  for (std::uint32_t i = 0; i < input.size(); ++i) expected.push_back(input[i ^ 127] + input[i]);
  EXPECT_EQ(probe.run(input, input.size()), expected);
}

TEST_F(Primitives, AsynchronousCopiesArriveByTheWait) {
  const Words input = random_words(256);
  const Probe probe{.body = R"(
    u32* shared = static_cast<u32*>(dynamic_shared()) + 16000;
    if (t % 2 == 0) copy_async(shared + 4 * t, in + 4 * t);
    else copy_streaming(shared + 4 * t, in + 4 * t);
    wait_for_copies();
    sync_block();
    for (int j = t; j < 256; j += 64) out[j] = shared[j];)",
                    .threads = 64,
                    .dynamic_shared_bytes = 65536};
  EXPECT_EQ(probe.run(input, input.size()), input);
}

TEST_F(Primitives, BlocksOfAClusterWriteEachOthersSharedMemory) {
  if (executor().device().profile().max_cluster < 4) GTEST_SKIP() << "this GPU has no clusters";
  const Words input = random_words(8 * 64);
  const Probe probe{.body = R"(
    u32* shared = static_shared<u32, 64>();
    cluster_arrive_relaxed();
    cluster_wait();
    *in_block(shared + t, block_index() % 4 ^ 3) = in[i];
    cluster_arrive();
    cluster_wait();
    out[i] = shared[t];)",
                    .threads = 64,
                    .blocks = 8,
                    .cluster = 4};
  Words expected;
  for (std::uint32_t i = 0; i < input.size(); ++i) expected.push_back(input[i ^ 3 * 64]);
  EXPECT_EQ(probe.run(input, input.size()), expected);
}

TEST_F(Primitives, PartialCopiesEndInZerosAndArriveByTheirGroup) {
  const Words input = random_words(4);
  const Probe probe{.body = R"(
    u32* shared = static_cast<u32*>(dynamic_shared());
    copy_async(shared, in, 6);
    commit_copies();
    copy_async(shared + 4, in, 0);
    commit_copies();
    wait_for_copy_groups<1>();
    for (int j = 0; j < 4; ++j) out[j] = shared[j];
    wait_for_copy_groups<0>();
    out[4] = shared[4];)",
                    .threads = 1,
                    .dynamic_shared_bytes = 32};
  EXPECT_THAT(probe.run(input, 5), ElementsAre(input[0], input[1] & 0xffff, 0, 0, 0));
}

TEST_F(Primitives, ABarriersPhasesWaitForArrivalsAndBytes) {
  if (executor().device().profile().max_cluster < 2) GTEST_SKIP() << "this GPU has no clusters";
  const Words input = random_words(8);
  const Probe probe{.body = R"(
    Barrier* barrier = static_shared<Barrier, 1>();
    Bits<16>* mail = static_shared<Bits<16>, 1>();
    const int peer = block_index() ^ 1;
    barrier_init(barrier, 2);
    cluster_arrive_relaxed();
    cluster_wait();
    send_to_block(mail, load_global<16>(in + 4 * i), barrier, peer);
    barrier_arrive_expecting(barrier, 16);
    barrier_arrive(barrier);
    barrier_wait(barrier, 0);
    store_global(out + 4 * i, *mail);
    cluster_arrive();
    cluster_wait();
    barrier_arrive(barrier);
    barrier_arrive_in_block(barrier, peer);
    barrier_wait(barrier, 1);
    cluster_arrive();
    cluster_wait();)",
                    .threads = 1,
                    .blocks = 2,
                    .cluster = 2};
  EXPECT_THAT(probe.run(input, 8), ElementsAre(input[4], input[5], input[6], input[7], input[0],
                                               input[1], input[2], input[3]));
}

// Each block draws a turn. Adding in any other order would round the sum differently.
TEST_F(Primitives, BulkAdditionsLandInTheOrderOfTheirCounter) {
  if (!executor().device().profile().has_warpgroups()) GTEST_SKIP() << "this GPU has no TMA";
  constexpr int kBlocks = 24;
  Words input(2);  // The turns drawn, and the counter.
  float expected = 0;
  for (int turn = 0; turn < kBlocks; ++turn) {
    const float term = (turn % 2 == 0 ? 1e4F : -1e4F) + 1.0F / static_cast<float>(turn + 3);
    input.push_back(std::bit_cast<std::uint32_t>(term));
    expected += term;
  }
  const Probe probe{.body = R"(
    u32* const counters = const_cast<u32*>(in);
    const u32 turn = count_relaxed(counters);
    Barrier* barrier = static_shared<Barrier, 1>();
    float* const term = reinterpret_cast<float*>(static_shared<Bits<16>, 1>());
    barrier_init(barrier, 1);
    for (int k = 0; k < 4; ++k)
      copy_float_async(term + k, reinterpret_cast<const float*>(in) + 2 + turn, k != 3);
    barrier_arrive_after_copies(barrier);
    barrier_wait(barrier, 0);
    fence_async_proxy();
    await_bulk_count(counters + 1, turn);
    float* const sum = reinterpret_cast<float*>(out);
    turn == 0 ? bulk_store(sum, term, 16) : bulk_add(sum, term, 16);
    count_after_bulk(counters + 1);)",
                    .threads = 1,
                    .blocks = kBlocks};
  EXPECT_THAT(as_floats(probe.run(input, 4)), ElementsAre(expected, expected, expected, 0));
}

}  // namespace
}  // namespace kiln::test
