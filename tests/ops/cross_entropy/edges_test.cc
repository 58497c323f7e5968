// Inputs with a known answer, bad data and the promises about bits.
#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <iterator>
#include <numeric>
#include <random>

#include "tests/ops/cross_entropy/random_case.h"
#include "tests/ops/cross_entropy/reference.h"
#include "tests/support/kernel_test.h"

namespace kiln::test {
namespace {

using testing::DoubleNear;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsNan;
using testing::ThrowsMessage;
using Values = std::vector<double>;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

Values random_logits(DType dtype, std::size_t count) {
  std::mt19937 random(count);
  std::normal_distribution normal(0.0, 3.0);
  Values values(count);
  for (double& value : values) value = round_to(dtype, normal(random));
  return values;
}

class CrossEntropyEdges : public KernelTest {
 protected:
  struct Result {
    Values loss;
    Values grad;
  };

  // One row for each target. The fused gradient and the separate backward must agree.
  Result run(DType dtype, const Values& logits, const Values& targets, CrossEntropyArgs args = {}) {
    const auto rows = static_cast<std::int64_t>(targets.size());
    const Shape shape = {rows, rows == 0 ? 10 : static_cast<std::int64_t>(logits.size()) / rows};
    const GuardedTensor input(dtype, shape, logits);
    const GuardedTensor target(DType::kInt64, {rows}, targets);
    const GuardedTensor loss(DType::kFloat32,
                             args.reduction == Reduction::kNone ? Shape{rows} : Shape{});
    const GuardedTensor statistics(DType::kFloat32, {rows, 2});
    const GuardedTensor fused(dtype, shape);
    const GuardedTensor separate(dtype, shape);
    args.logits = input;
    args.target = target;
    args.loss = loss;
    args.statistics = statistics;
    args.grad_logits = fused;
    runtime.cross_entropy(args);
    args.grad_logits = separate;
    runtime.cross_entropy_backward(args);
    EXPECT_TRUE(all_equal(separate.values(), fused.values()));
    return {loss.values(), fused.values()};
  }

  auto reports(const std::string& message) { return ThrowsMessage<Error>(HasSubstr(message)); }
  auto checking_faults(Call call = {}) {
    return [this, call] { runtime.check_faults(device_id(), call); };
  }

  Runtime runtime = make_runtime();
};

TEST_F(CrossEntropyEdges, ATargetOutsideAShardIsBadOnlyIfItIsOutsideThemAll) {
  constexpr std::int64_t kWidth = KILN_SHARD_SUMMARY_WIDTH(0, 0);
  const GuardedTensor logits(DType::kBFloat16, {2, 5}, Values(10));
  const GuardedTensor target(DType::kInt64, {2}, {7, 10});
  const GuardedTensor loss(DType::kFloat32, {2});
  CrossEntropyArgs args{.logits = logits,
                        .target = target,
                        .reduction = Reduction::kNone,
                        .valid_classes = 10,
                        .loss = loss};
  Values gathered;
  for (const int start : {0, 5}) {
    const GuardedTensor summary(DType::kInt32, {2, kWidth});
    args.class_start = start;
    args.shard_summary = summary;
    runtime.cross_entropy(args);
    EXPECT_THAT(checking_faults(), reports("target is 10 in row 1"));
    std::ranges::copy(summary.values(), std::back_inserter(gathered));
  }
  const GuardedTensor summaries(DType::kInt32, {2, 2, kWidth}, gathered);
  args.shard_summary = {};
  args.shard_summaries = summaries;
  runtime.cross_entropy(args);
  EXPECT_TRUE(matches(loss.values(), {2.302585, NAN}));
}

TEST_F(CrossEntropyEdges, MaskedClasses) {
  Values logits(100000, -kInfinity);
  logits[50000] = 10;
  const GuardedTensor entropy(DType::kFloat32, {1});
  const Result result = run(DType::kBFloat16, logits, {50000}, {.entropy = entropy});
  EXPECT_THAT(result.loss, ElementsAre(0));
  EXPECT_THAT(result.grad, Each(0));
  EXPECT_THAT(entropy.values(), ElementsAre(0));
}

TEST_F(CrossEntropyEdges, MaskedClassesStayMaskedUnderSoftcap) {
  const Result result = run(DType::kFloat32, {-kInfinity, 1, 1}, {1}, {.softcap = 2.0F});
  EXPECT_TRUE(matches(result.loss, {std::log(2)}));
  EXPECT_EQ(result.grad[0], 0);
}

TEST_F(CrossEntropyEdges, AMaskedTargetHasInfiniteLoss) {
  const Result result = run(DType::kFloat32, {-kInfinity, 1, 1}, {0});
  EXPECT_THAT(result.loss, ElementsAre(kInfinity));
  EXPECT_TRUE(matches(result.grad, {-1, 0.5, 0.5}));
}

TEST_F(CrossEntropyEdges, LargeSharedOffset) {
  for (const double offset : {1e8, -1e8, 3e38}) {
    const Result result = run(DType::kFloat32, {offset, offset}, {1});
    EXPECT_TRUE(matches(result.loss, {0.693147}));
    EXPECT_TRUE(matches(result.grad, {0.5, -0.5}));
  }
}

TEST_F(CrossEntropyEdges, WeightsSmoothingAndAnIgnoredRow) {
  const GuardedTensor weight(DType::kFloat32, {2}, {1, 3});
  const Result result =
      run(DType::kFloat32, {0, 0, 0, 0}, {-100, 1}, {.weight = weight, .label_smoothing = 0.1F});
  EXPECT_TRUE(matches(result.loss, {0.670042}));
  EXPECT_TRUE(matches(result.grad, {0, 0, 1.4 / 3, -1.4 / 3}));
}

TEST_F(CrossEntropyEdges, TheTargetIsSubtractedBeforeRounding) {
  EXPECT_THAT(run(DType::kBFloat16, {7, 0}, {0}).grad,
              ElementsAre(DoubleNear(-9.11e-4, 2e-6), DoubleNear(9.11e-4, 2e-6)));
}

TEST_F(CrossEntropyEdges, TheUpstreamFactorIsAppliedBeforeRounding) {
  // The unscaled gradient of the second class, 2e-9, is zero in fp16.
  const double scaled = 65536 * std::exp(-20.0);
  EXPECT_NEAR(run(DType::kFloat16, {20, 0}, {0}, {.grad_output = 65536.0F}).grad[1], scaled,
              rounding_error(DType::kFloat16, scaled));
}

TEST_F(CrossEntropyEdges, SoftcapDoesNotLiftWhatLiesPastTheRow) {
  for (const int classes : {9, 65537}) {
    EXPECT_TRUE(matches(run(DType::kBFloat16, Values(classes, -100), {3}, {.softcap = 30.0F}).loss,
                        {std::log(classes)}));
  }
}

TEST_F(CrossEntropyEdges, NanInAnIgnoredRowTouchesNothing) {
  const Result result = run(DType::kFloat32, {NAN, kInfinity, 0, 0}, {-100, 1},
                            {.label_smoothing = 0.5F, .z_loss = 1.0F});
  EXPECT_TRUE(matches(result.loss, {std::log(2) + std::pow(std::log(2), 2)}));
  EXPECT_TRUE(matches(result.grad, {0, 0, 0.25 + std::log(2), -0.25 + std::log(2)}));
}

TEST_F(CrossEntropyEdges, NanAndInfinitySpoilTheirOwnRowAlone) {
  const Result result = run(DType::kFloat32, {0, NAN, 0, kInfinity, -kInfinity, -kInfinity, 0, 0},
                            {0, 0, 0, 0}, {.reduction = Reduction::kNone});
  EXPECT_TRUE(matches(result.loss, {NAN, NAN, NAN, std::log(2)}));
  EXPECT_TRUE(matches(result.grad, {NAN, NAN, NAN, NAN, NAN, NAN, -0.5, 0.5}));
}

TEST_F(CrossEntropyEdges, NanIsNeverTheBestClass) {
  const GuardedTensor argmax(DType::kInt64, {2});
  const GuardedTensor rank(DType::kInt64, {2});
  run(DType::kFloat32, {NAN, 1, 2, NAN, NAN, NAN}, {0, 0}, {.argmax = argmax, .rank = rank});
  EXPECT_THAT(argmax.values(), ElementsAre(2, -1));
  EXPECT_THAT(rank.values(), Each(0));
}

TEST_F(CrossEntropyEdges, TheMeanOfNothingIsNanWithZeroGradient) {
  const Result ignored = run(DType::kFloat32, {1, 2, 3, 4}, {-100, -100});
  EXPECT_THAT(ignored.loss, ElementsAre(IsNan()));
  EXPECT_THAT(ignored.grad, Each(0));
  EXPECT_THAT(run(DType::kFloat32, {}, {}).loss, ElementsAre(IsNan()));
  EXPECT_THAT(run(DType::kFloat32, {}, {}, {.reduction = Reduction::kSum}).loss, ElementsAre(0));
  EXPECT_THAT(run(DType::kFloat32, {}, {}, {.reduction = Reduction::kNone}).loss, ElementsAre());
}

TEST_F(CrossEntropyEdges, ABadTargetGivesNanAndIsReportedOnce) {
  const GuardedTensor weight(DType::kFloat32, {2}, {1, 1});
  // The last would be class 1 if it were narrowed to 32 bits.
  for (const std::int64_t bad : {std::int64_t{2}, std::int64_t{-1}, (std::int64_t{1} << 32) + 1}) {
    const Result result = run(DType::kFloat32, {0, 0, 0, 0}, {1, static_cast<double>(bad)},
                              {.weight = weight, .reduction = Reduction::kNone});
    EXPECT_TRUE(matches(result.loss, {std::log(2), NAN}));
    EXPECT_TRUE(matches(result.grad, {0.5, -0.5, NAN, NAN}));
    EXPECT_THAT(checking_faults(), reports("target is " + std::to_string(bad) + " in row 1"));
    EXPECT_NO_THROW(checking_faults()());
  }
}

TEST_F(CrossEntropyEdges, PaddingIsNotAClass) {
  EXPECT_THAT(run(DType::kFloat32, {0, 0, 0}, {2}, {.valid_classes = 2}).loss,
              ElementsAre(IsNan()));
  EXPECT_THAT(checking_faults(), reports("target is 2 in row 0"));
}

TEST_F(CrossEntropyEdges, ABadTemperatureIsReported) {
  const GuardedTensor temperature(DType::kFloat32, {3}, {0, 1, -2});
  const Result result = run(DType::kFloat32, Values(6), {-100, 0, 0},
                            {.reduction = Reduction::kNone, .temperature = temperature});
  EXPECT_TRUE(matches(result.loss, {0, std::log(2), NAN}));
  EXPECT_THAT(checking_faults(), reports("temperature is -2 in row 2"));
}

TEST_F(CrossEntropyEdges, ACallsOwnStatusWordKeepsItsFaults) {
  const GuardedTensor logits(DType::kFloat32, {1, 2}, {0, 0});
  const GuardedTensor given(DType::kInt32, {1, 2}, {1, 7});
  const GuardedTensor log_probs(DType::kFloat32, {1, 2});
  const GuardedTensor status(DType::kInt64, {3}, {0, 0, 0});
  runtime.cross_entropy({.logits = logits, .given_classes = given, .given_log_probs = log_probs},
                        {.status = status});
  EXPECT_TRUE(matches(log_probs.values(), {-std::log(2), NAN}));
  EXPECT_THAT(status.values(), ElementsAre(KILN_FAULT_CLASS, 0, 7));
  EXPECT_NO_THROW(checking_faults()());
  EXPECT_THAT(checking_faults({.status = status}), reports("given_classes is 7 in row 0"));
  EXPECT_THAT(status.values(), Each(0));
}

TEST_F(CrossEntropyEdges, RankingHandlesTiesMasksAndSortedRows) {
  constexpr std::int64_t kClasses = 20001;
  Values rows(kClasses, 0);  // All equal, then rising, then masked but for two.
  for (int column = 0; column < kClasses; ++column) rows.push_back(column);
  rows.resize(3 * kClasses, -kInfinity);
  rows[2 * kClasses + 777] = rows.back() = 1;
  const GuardedTensor logits(DType::kFloat32, {3, kClasses}, rows);
  const GuardedTensor target(DType::kInt64, {3}, {5, 0, 20000});
  const GuardedTensor loss(DType::kFloat32, {});
  const GuardedTensor argmax(DType::kInt64, {3});
  const GuardedTensor rank(DType::kInt64, {3});
  const GuardedTensor classes(DType::kInt64, {3, 3});
  const GuardedTensor log_probs(DType::kFloat32, {3, 3});
  runtime.cross_entropy({.logits = logits,
                         .target = target,
                         .loss = loss,
                         .argmax = argmax,
                         .rank = rank,
                         .top_classes = classes,
                         .top_log_probs = log_probs});
  EXPECT_THAT(argmax.values(), ElementsAre(0, 20000, 777));
  EXPECT_THAT(rank.values(), ElementsAre(1, kClasses, 1));
  EXPECT_THAT(classes.values(), ElementsAre(0, 1, 2, 20000, 19999, 19998, 777, 20000, 0));
  EXPECT_EQ(log_probs.values().back(), -kInfinity);
}

TEST_F(CrossEntropyEdges, PartialLseValuesGiveTheLossOfTheWholeRow) {
  constexpr std::int64_t kRows = 4;
  constexpr std::int64_t kGroups = 11;
  constexpr std::int64_t kClasses = kGroups * 16;
  reference::CrossEntropyInput input{.rows = kRows,
                                     .classes = kClasses,
                                     .logits = random_logits(DType::kBFloat16, kRows * kClasses),
                                     .target = {175, -100, 0, 40},
                                     .z_loss = 0.125};
  for (int column = 0; column < kClasses; ++column) input.weight.push_back(1 + column % 3);
  const reference::CrossEntropyOutput expected = cross_entropy(input);
  const Values partials =
      reference::cross_entropy({.rows = kRows * kGroups, .classes = 16, .logits = input.logits})
          .lse;

  const GuardedTensor partial_lse(DType::kFloat32, {kRows, kGroups}, partials);
  const GuardedTensor target(DType::kInt32, {kRows}, {175, -100, 0, 40});
  const GuardedTensor weight(DType::kFloat32, {kClasses}, input.weight);
  const GuardedTensor whole_rows(DType::kBFloat16, {kRows, kClasses}, input.logits,
                                 Layout::kEveryOther);
  const GuardedTensor gathered(
      DType::kFloat32, {kRows},
      {input.logits[175], NAN, input.logits[2 * kClasses], input.logits[3 * kClasses + 40]});
  for (const GuardedTensor* target_logit : {&whole_rows, &gathered}) {
    const GuardedTensor loss(DType::kFloat32, {});
    const GuardedTensor lse(DType::kFloat32, {kRows});
    runtime.cross_entropy({.logits = partial_lse,
                           .target = target,
                           .weight = weight,
                           .target_logit = *target_logit,
                           .z_loss = 0.125F,
                           .loss = loss,
                           .lse = lse});
    EXPECT_TRUE(matches(loss.values(), {expected.loss}));
    EXPECT_TRUE(matches(lse.values(), expected.lse));
  }
  EXPECT_NO_THROW(checking_faults()());
}

TEST_F(CrossEntropyEdges, RepeatedCallsGiveTheSameBits) {
  const Values logits = random_logits(DType::kFloat32, 40 * 9001);
  Values targets(40);
  std::iota(targets.begin(), targets.end(), 0);
  const Result first = run(DType::kFloat32, logits, targets);
  for (int i = 0; i < 3; ++i) {
    const Result again = run(DType::kFloat32, logits, targets);
    EXPECT_TRUE(all_equal(again.loss, first.loss));
    EXPECT_TRUE(all_equal(again.grad, first.grad));
  }
}

TEST_F(CrossEntropyEdges, BatchInvariantRowsDependOnNothingElse) {
  // The loss, lse and entropy of `row`, as the last of `rows`.
  const auto results = [&](Runtime& with, const Values& row, std::int64_t rows, Layout layout,
                           bool grad) {
    const Shape shape = {rows, static_cast<std::int64_t>(row.size())};
    Values all((rows - 1) * row.size());
    all.insert(all.end(), row.begin(), row.end());
    const GuardedTensor logits(DType::kBFloat16, shape, all, layout);
    const GuardedTensor target(DType::kInt64, {rows}, Values(rows, 5));
    const GuardedTensor loss(DType::kFloat32, {rows});
    const GuardedTensor lse(DType::kFloat32, {rows});
    const GuardedTensor entropy(DType::kFloat32, {rows});
    with.cross_entropy({.logits = logits,
                        .target = target,
                        .reduction = Reduction::kNone,
                        .label_smoothing = 0.1F,
                        .batch_invariant = true,
                        .loss = loss,
                        .grad_logits = grad ? TensorRef(logits) : TensorRef(),
                        .lse = lse,
                        .entropy = entropy});
    return Values{loss.values().back(), lse.values().back(), entropy.values().back()};
  };
  Runtime tuned = make_runtime({{"vector", "2"}});
  for (const std::size_t classes : {200, 40000, 40003}) {
    const Values row = random_logits(DType::kBFloat16, classes);
    const Values alone = results(runtime, row, 1, Layout::kContiguous, false);
    EXPECT_TRUE(all_equal(
        results(runtime, row, classes < 1000 ? 1500 : 33, Layout::kContiguous, false), alone));
    EXPECT_TRUE(all_equal(results(runtime, row, 2, Layout::kOffset, true), alone));
    EXPECT_TRUE(all_equal(results(tuned, row, 9, Layout::kGapped, false), alone));
  }
}

TEST_F(CrossEntropyEdges, ValuesAndRowCountsNeedNoNewKernel) {
  run(DType::kFloat32, Values(3 * 7), {0, 1, 2},
      {.ignore_index = 1, .label_smoothing = 0.1F, .valid_classes = 5});
  const kiln_counters before = runtime.counters();
  EXPECT_GT(before.compiled + before.disk_hits, 0);
  run(DType::kFloat32, Values(2 * 7), {0, 1},
      {.ignore_index = -1, .label_smoothing = 0.3F, .valid_classes = 6});
  EXPECT_EQ(runtime.counters().compiled + runtime.counters().disk_hits,
            before.compiled + before.disk_hits);
}

}  // namespace
}  // namespace kiln::test
