// Inputs with a known answer, extreme logits, bad data and the promises about bits.
#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <random>

#include "tests/ops/linear_cross_entropy/random_case.h"
#include "tests/support/kernel_test.h"

namespace kiln::test {
namespace {

using testing::DoubleNear;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsNan;
using Values = std::vector<double>;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kFarBelow = -4096;

Values normal_values(DType dtype, std::size_t count, double deviation) {
  std::mt19937 random(count);
  std::normal_distribution normal(0.0, deviation);
  Values values(count);
  for (double& value : values) value = round_to(dtype, normal(random));
  return values;
}

struct Data {
  DType dtype;
  std::int64_t features;
  Values input;
  Values classifier;
  Values targets;
};

struct Result {
  Values loss;
  Values grad_input;
  Values grad_classifier;
};

// Where the gradients come from: the forward call, or a backward call that recomputes the logits or
// is given their exponentials.
enum class Way : std::uint8_t { kFused, kBackward, kKept };
constexpr std::array kWays = {"Fused", "Backward", "Kept"};

class LinearEdges : public KernelTest, public testing::WithParamInterface<Way> {
 protected:
  static bool is_separate() { return GetParam() != Way::kFused; }

  LinearCase random_case(std::int64_t classes) const {
    // With argmax the data is on a grid, so that large logits are exact.
    return {.loss = {.rows = "70",
                     .classes = classes,
                     .gradient = is_separate() ? Gradient::kBackward : Gradient::kFused,
                     .argmax = true},
            .features = 16,
            .kept_rows = GetParam() == Way::kKept ? 128 : 0};
  }

  Result run(const Data& data, LinearCrossEntropyArgs args = {}) {
    const auto rows = static_cast<std::int64_t>(data.targets.size());
    const Shape classifier_shape = {
        static_cast<std::int64_t>(data.classifier.size()) / data.features, data.features};
    const GuardedTensor input(data.dtype, {rows, data.features}, data.input);
    const GuardedTensor classifier(data.dtype, classifier_shape, data.classifier);
    const GuardedTensor target(DType::kInt64, {rows}, data.targets);
    const GuardedTensor loss(DType::kFloat32,
                             args.reduction == Reduction::kNone ? Shape{rows} : Shape{});
    const GuardedTensor statistics(DType::kFloat32, {rows, 4});
    const GuardedTensor grad_input(data.dtype, {rows, data.features});
    const GuardedTensor grad_classifier(data.dtype, classifier_shape);
    args.input = input;
    args.linear_weight = classifier;
    args.target = target;
    args.loss = loss;
    args.statistics = statistics;
    const GuardedTensor kept(DType::kFloat32, {256 * (2 * classifier_shape[0] + 64)});
    if (GetParam() == Way::kKept) args.exponentials = kept;
    if (is_separate()) runtime.linear_cross_entropy(args);
    args.grad_input = grad_input;
    args.grad_linear_weight = grad_classifier;
    // Twice, as a backward call must leave what it reads as it was. The sweeps repeat the kept one.
    if (GetParam() == Way::kBackward) runtime.linear_cross_entropy_backward(args);
    is_separate() ? runtime.linear_cross_entropy_backward(args)
                  : runtime.linear_cross_entropy(args);
    return {loss.values(), grad_input.values(), grad_classifier.values()};
  }

  // The input is a single 1, so the classifier is the logits and its gradient is theirs.
  Result run_on_logits(DType dtype, const Values& logits, double target,
                       const LinearCrossEntropyArgs& args = {}) {
    return run({dtype, 1, {1}, logits, {target}}, args);
  }

  Runtime runtime = make_runtime();
};

INSTANTIATE_TEST_SUITE_P(Gradients, LinearEdges,
                         testing::Values(Way::kFused, Way::kBackward, Way::kKept),
                         [](const auto& info) { return kWays.at(info.index); });

TEST_P(LinearEdges, PerRowUpstreamGradient) {
  const GuardedTensor upstream(DType::kFloat32, {2}, {0, 1});
  EXPECT_THAT(run({DType::kBFloat16, 1, {1, 1}, {0, 0}, {0, 1}},
                  {.reduction = Reduction::kNone, .grad_output = upstream})
                  .grad_classifier,
              ElementsAre(0.5, -0.5));
}

TEST_P(LinearEdges, MaskedClasses) {
  Values mask(3000, -kInfinity);
  mask[1500] = 10;
  const GuardedTensor bias(DType::kFloat32, {3000}, mask);
  const Result result = run_on_logits(DType::kBFloat16, Values(3000), 1500, {.linear_bias = bias});
  EXPECT_THAT(result.loss, ElementsAre(0));
  EXPECT_THAT(result.grad_classifier, Each(0));

  const Result masked_target =
      run_on_logits(DType::kBFloat16, Values(3000), 7, {.linear_bias = bias});
  EXPECT_THAT(masked_target.loss, ElementsAre(kInfinity));
  Values expected(3000);
  expected[7] = -1;
  expected[1500] = 1;
  EXPECT_TRUE(all_equal(masked_target.grad_classifier, expected));
}

TEST_P(LinearEdges, LargeSharedOffset) {
  for (const double offset : {1e8, -1e8, 3e38}) {
    const Result result = run_on_logits(DType::kFloat32, {offset, offset}, 1);
    EXPECT_TRUE(matches(result.loss, {0.693147}));
    EXPECT_TRUE(matches(result.grad_classifier, {0.5, -0.5}));
  }
}

TEST_P(LinearEdges, WeightsSmoothingAndAnIgnoredRow) {
  const GuardedTensor weight(DType::kFloat32, {2}, {1, 3});
  const Result result = run({DType::kFloat32, 1, {NAN, 1}, {0, 0}, {-100, 1}},
                            {.weight = weight, .label_smoothing = 0.1F});
  EXPECT_TRUE(matches(result.loss, {0.670042}));
  EXPECT_THAT(result.grad_input, Each(0));
  EXPECT_TRUE(matches(result.grad_classifier, {1.4 / 3, -1.4 / 3}));
}

TEST_P(LinearEdges, ALossNearZeroKeepsItsPrecision) {
  for (const double gap : {7, 30, 60}) {
    const double other = 1 / (1 + std::exp(gap));
    const Result result = run_on_logits(DType::kBFloat16, {gap, 0}, 0);
    EXPECT_NEAR(result.loss[0], std::log1p(std::exp(-gap)), kArithmeticError * other);
    const double error = 1.01 * rounding_error(DType::kBFloat16, other);
    EXPECT_THAT(result.grad_classifier,
                ElementsAre(DoubleNear(-other, error), DoubleNear(other, error)));
  }
}

// Around the point where a tile takes its own reference, and far past where exponentials overflow.
TEST_P(LinearEdges, LargeLosses) {
  for (const double gap : {31.0, 33.0, 90.0, 250.0, std::ldexp(1, 100)}) {
    Values logits(1000, kFarBelow);
    logits[3] = 0;
    logits[4] = logits[900] = gap;
    const Result result = run_on_logits(DType::kBFloat16, logits, 3);
    EXPECT_TRUE(matches(result.loss, {gap + std::log(2)}));
    Values expected(1000);
    expected[3] = -1;
    expected[4] = expected[900] = 0.5;
    EXPECT_TRUE(all_close(result.grad_classifier, expected, [&](std::size_t i) {
      return 3 * rounding_error(DType::kBFloat16, expected[i]);
    })) << gap;
  }
}

TEST_P(LinearEdges, WidelySpreadLogitsMatchTheReference) {
  LinearCase test = random_case(700);
  for (const float spread : {10.0F, 80.0F}) {
    test.spread = spread;
    test.check(runtime);
  }
}

// The input's gradient is summed a block of classes at a time, and later blocks have logits too
// far above the target's to stay relative to it.
TEST_P(LinearEdges, WidelySpreadLogitsInAScarceWorkspace) {
  LinearCase test = random_case(3500);
  test.gradients = "x";
  test.budget = Budget::kScarce;
  for (const float spread : {10.0F, 80.0F}) {
    test.spread = spread;
    test.check(runtime);
  }
}

// ln p and the entropy of a confident mistake cancel to far below a rounded exponential's
// precision.
TEST_P(LinearEdges, TheEntropysGradientOfAConfidentMistakeKeepsItsPrecision) {
  const GuardedTensor entropy(DType::kFloat32, {1});
  const double other = 1 / (1 + std::exp(7.0));
  const double expected = 7 * other * (1 - other);
  const Result result = run_on_logits(
      DType::kBFloat16, {0, 7}, 0, {.grad_output = 0.0F, .grad_entropy = 1.0F, .entropy = entropy});
  const double error = 3 * rounding_error(DType::kBFloat16, expected);
  EXPECT_THAT(result.grad_classifier,
              ElementsAre(DoubleNear(expected, error), DoubleNear(-expected, error)));
}

// Adding one vector to every class changes no probability, and so no gradient of the input.
TEST_P(LinearEdges, APartThatAllClassesShareCancelsInTheInputsGradient) {
  constexpr std::int64_t kFeatures = 32;
  Data data{DType::kBFloat16,
            kFeatures,
            normal_values(DType::kBFloat16, 50 * kFeatures, 1),
            normal_values(DType::kBFloat16, 4000 * kFeatures, 0.02),
            {}};
  for (int row = 0; row < 50; ++row) data.targets.push_back(row * 71);
  Data shifted = data;
  for (std::size_t i = 0; i < data.classifier.size(); ++i) {
    shifted.classifier[i] = round_to(data.dtype, data.classifier[i] + 0.25);
    data.classifier[i] = shifted.classifier[i] - 0.25;
  }
  const Values plain = run(data).grad_input;
  const Values actual = run(shifted).grad_input;
  double error = 0;
  double size = 0;
  for (std::size_t i = 0; i < plain.size(); ++i) {
    error += std::pow(actual[i] - plain[i], 2);
    size += std::pow(plain[i], 2);
  }
  EXPECT_LT(std::sqrt(error / size), 3.5e-3);
}

TEST_P(LinearEdges, ZLossCanCancelTheSoftmaxsShare) {
  // 1 + 2 * z_loss * lse is 0, which leaves the target's -1 alone.
  const Result result = run_on_logits(DType::kBFloat16, {-4, kFarBelow}, 0, {.z_loss = 0.125F});
  EXPECT_THAT(result.grad_classifier, ElementsAre(-1, 0));
}

TEST_P(LinearEdges, TinyAndHugeUpstreamFactorsLoseNothing) {
  for (const DType dtype : {DType::kFloat16, DType::kBFloat16}) {
    // The logits' gradient is far outside fp16, and the input brings the classifier's back within
    // it.
    for (const int exponent : {-24, 24}) {
      const Data data{dtype, 1, {std::ldexp(1, -exponent / 2)}, {0, 0}, {0}};
      EXPECT_THAT(run(data, {.grad_output = std::ldexp(1.0F, exponent)}).grad_classifier,
                  ElementsAre(-std::ldexp(0.5, exponent / 2), std::ldexp(0.5, exponent / 2)));
    }
  }
  EXPECT_THAT(
      run_on_logits(DType::kBFloat16, {0, 0}, 0, {.grad_output = 0x1p-120F}).grad_classifier,
      ElementsAre(-0x1p-121, 0x1p-121));
}

TEST_P(LinearEdges, LossScalingRescuesALossNearZeroInFp16) {
  const double other = 65536 * std::exp(-24.0);
  const double error = 3 * rounding_error(DType::kFloat16, other);
  EXPECT_THAT(run_on_logits(DType::kFloat16, {24, 0}, 0, {.grad_output = 65536.0F}).grad_classifier,
              ElementsAre(DoubleNear(-other, error), DoubleNear(other, error)));
}

TEST_P(LinearEdges, AnInfiniteUpstreamGradientLeavesOtherRowsAlone) {
  const GuardedTensor upstream(DType::kFloat32, {2}, {kInfinity, 1});
  EXPECT_EQ(run({DType::kFloat16, 1, {0, 0}, {1, 0}, {0, 0}},
                {.reduction = Reduction::kNone, .grad_output = upstream})
                .grad_input[1],
            -0.5);
}

TEST_P(LinearEdges, NanIsNeverTheBestClassAndEqualClassesTie) {
  const GuardedTensor argmax(DType::kInt64, {12});
  const GuardedTensor accuracy(DType::kFloat32, {});
  const GuardedTensor rank(DType::kInt64, {12});
  Data data{DType::kFloat32, 64, normal_values(DType::kFloat32, 12 * 64, 1), {}, Values(12, 3)};
  const Values row = normal_values(DType::kFloat32, 64, 1);
  for (int copy = 0; copy < 5; ++copy)
    data.classifier.insert(data.classifier.end(), row.begin(), row.end());
  data.input[0] = NAN;
  run(data, {.argmax = argmax, .accuracy = accuracy, .rank = rank});
  Values expected(12);
  expected[0] = -1;
  EXPECT_EQ(argmax.values(), expected);
  EXPECT_THAT(accuracy.values(), ElementsAre(0));
  EXPECT_EQ(rank.values()[0], 0);
}

TEST_P(LinearEdges, ConfidentMistakesKeepTheSignsOfEntropyAndLogProbabilities) {
  Data data{DType::kFloat32, 1, {}, {0, 1}, Values(200, 0)};
  for (int row = 0; row < 200; ++row) data.input.push_back(15 + row * 0.08);
  const GuardedTensor entropy(DType::kFloat32, {200});
  const GuardedTensor classes(DType::kInt64, {200, 1});
  const GuardedTensor log_probs(DType::kFloat32, {200, 1});
  run(data, {.entropy = entropy, .top_classes = classes, .top_log_probs = log_probs});
  EXPECT_THAT(entropy.values(), Each(testing::Ge(0)));
  EXPECT_THAT(log_probs.values(), Each(testing::Le(0)));
}

TEST_P(LinearEdges, SoftcapDoesNotLiftWhatLiesPastTheClasses) {
  for (const int classes : {9, 4097})
    EXPECT_TRUE(
        matches(run_on_logits(DType::kBFloat16, Values(classes, -100), 3, {.softcap = 30.0F}).loss,
                {std::log(classes)}));
}

TEST_P(LinearEdges, TheMeanOfNothingIsNanWithZeroGradients) {
  for (const Data& data : {Data{DType::kBFloat16, 1, {NAN, 1}, {1, 2}, {-100, -100}},
                           Data{DType::kFloat16, 1, {}, {1, 2}, {}}}) {
    const Result result = run(data);
    EXPECT_THAT(result.loss, ElementsAre(IsNan()));
    EXPECT_THAT(result.grad_input, Each(0));
    EXPECT_THAT(result.grad_classifier, ElementsAre(0, 0));
  }
}

TEST_P(LinearEdges, ABadTargetGivesNanAndIsReported) {
  const Result result =
      run({DType::kBFloat16, 1, {1, 1, 1}, {2, 2}, {-100, 2, 0}}, {.reduction = Reduction::kNone});
  EXPECT_TRUE(matches(result.loss, {0, NAN, std::log(2)}));
  EXPECT_TRUE(matches(result.grad_input, {0, NAN, 0}));
  EXPECT_THAT([&] { runtime.check_faults(device_id()); },
              testing::ThrowsMessage<Error>(HasSubstr("target is 2 in row 1")));
}

TEST_P(LinearEdges, FilteringEverythingLeavesTargetsAndBadRows) {
  const GuardedTensor report(DType::kFloat32, {2});
  const LinearCrossEntropyArgs args{.filter_eps = 1.0F, .filter_report = report};
  const Result result = run_on_logits(DType::kBFloat16, Values(2048), 1000, args);
  EXPECT_NEAR(result.grad_classifier[1000], -1, 0x1p-8);
  const auto kept = static_cast<double>(2048 - std::ranges::count(result.grad_classifier, 0));
  EXPECT_LE(kept, 256);
  EXPECT_EQ(report.values()[0], kept / 2048);
  EXPECT_THAT(report.values()[1], testing::AllOf(testing::Ge(0.999 - kept / 2048), testing::Le(1)));

  EXPECT_THAT(run_on_logits(DType::kBFloat16, Values(2048), 2048, args).grad_input,
              ElementsAre(IsNan()));
  EXPECT_THAT(run_on_logits(DType::kBFloat16, Values(2048), -100, args).grad_classifier, Each(0));
  EXPECT_THAT(report.values(), ElementsAre(1, 0));
}

TEST_P(LinearEdges, RepeatedCallsGiveTheSameBits) {
  Data data{DType::kBFloat16,
            40,
            normal_values(DType::kBFloat16, 200 * 40, 1),
            normal_values(DType::kBFloat16, 3000 * 40, 0.3),
            {}};
  for (int row = 0; row < 200; ++row) data.targets.push_back(row % 7 == 0 ? -100 : row % 50);
  for (const auto filter_eps : {std::optional<float>(), std::optional(0.1F)}) {
    const Result first = run(data, {.batch_chunk_size = 64, .filter_eps = filter_eps});
    const Result again = run(data, {.batch_chunk_size = 64, .filter_eps = filter_eps});
    EXPECT_TRUE(all_equal(again.loss, first.loss));
    EXPECT_TRUE(all_equal(again.grad_input, first.grad_input));
    EXPECT_TRUE(all_equal(again.grad_classifier, first.grad_classifier));
  }
}

TEST_P(LinearEdges, BatchInvariantRowsDependOnNothingElse) {
  constexpr std::int64_t kFeatures = 88;
  constexpr std::int64_t kClasses = 1700;
  const Values row = normal_values(DType::kBFloat16, kFeatures, 1);
  // The loss, lse and entropy of `row`, as the last of `rows`.
  const auto results = [&](Runtime& with, std::int64_t rows, Layout layout, bool least_memory) {
    Values all((rows - 1) * kFeatures);
    all.insert(all.end(), row.begin(), row.end());
    const GuardedTensor input(DType::kBFloat16, {rows, kFeatures}, all, layout);
    const GuardedTensor classifier(DType::kBFloat16, {kClasses, kFeatures},
                                   normal_values(DType::kBFloat16, kClasses * kFeatures, 0.3),
                                   layout);
    const GuardedTensor target(DType::kInt64, {rows}, Values(rows, 5));
    const GuardedTensor loss(DType::kFloat32, {rows});
    const GuardedTensor lse(DType::kFloat32, {rows});
    const GuardedTensor entropy(DType::kFloat32, {rows});
    const GuardedTensor grad(DType::kBFloat16, {rows, kFeatures});
    const LinearCrossEntropyArgs args{
        .input = input,
        .linear_weight = classifier,
        .target = target,
        .reduction = Reduction::kNone,
        .batch_invariant = true,
        .loss = loss,
        .grad_input = is_separate() || rows == 1 ? TensorRef() : TensorRef(grad),
        .lse = lse,
        .entropy = entropy};
    with.linear_cross_entropy(
        args, {.workspace_bytes =
                   least_memory ? with.linear_cross_entropy_workspace_bytes(args).minimum : 0});
    return Values{loss.values().back(), lse.values().back(), entropy.values().back()};
  };
  Runtime tuned = make_runtime({{"logits.tiling", "portable"}, {"logits.cluster", "1"}});
  const Values alone = results(runtime, 1, Layout::kContiguous, false);
  EXPECT_TRUE(all_equal(results(runtime, 140, Layout::kContiguous, false), alone));
  EXPECT_TRUE(all_equal(results(runtime, 140, Layout::kOffset, true), alone));
  EXPECT_TRUE(all_equal(results(tuned, 3, Layout::kGapped, false), alone));
}

}  // namespace
}  // namespace kiln::test
