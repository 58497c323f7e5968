#include "codegen/ops/linear_cross_entropy/schedule.h"

#include <gmock/gmock.h>

#include <random>
#include <set>

#include "codegen/ops/linear_cross_entropy/cost.h"

namespace kiln::codegen {
namespace {

constexpr std::size_t kMiB = std::size_t{1} << 20;

struct Call {
  LinearCrossEntropyProblem problem;
  LinearSizes sizes;

  Call(std::int64_t rows, int features, int classes, const Settings& options = {{"grad", "true"}})
      : problem(with_settings(
                    LinearCrossEntropyProblem{.loss = {.classes = classes}, .features = features},
                    options)
                    .canonical()),
        sizes{rows, rows, 1, classes, problem.linear_weight != DType::kNone, false, 0} {}

  std::size_t minimum() const { return LinearSchedule::minimum_bytes(problem, sizes); }
  std::size_t preferred(bool compact = false) const {
    return LinearSchedule::preferred(problem, sizes, compact).bytes();
  }

  double seconds(std::size_t budget) const {
    const LinearSchedule schedule = LinearSchedule::within(problem, sizes, budget).value();
    double total = 0;
    for (const LinearPass& pass : schedule.passes())
      total += estimate_seconds(problem, sizes, pass);
    return total;
  }

  int gemms(std::size_t budget) const {
    const LinearSchedule schedule = LinearSchedule::within(problem, sizes, budget).value();
    int count = 0;
    for (const LinearPass& pass : schedule.passes())
      count += (pass.reused_rows(sizes) == sizes.rows ? 0 : 1) + (pass.grad_input ? 1 : 0) +
               (pass.grad_classifier ? 1 : 0);
    return count;
  }
};

TEST(LinearSchedule, ThePreferredWorkspaceGivesThreeProductsInLittleMoreThanTheLogits) {
  for (const Call& call :
       {Call(8192, 4096, 128256), Call(8192, 2304, 256000), Call(16384, 896, 151936),
        Call(16384, 768, 50257), Call(65536, 4096, 128256)}) {
    EXPECT_EQ(call.gemms(call.preferred()), 3);
    const std::int64_t logit_bytes = 2 * call.sizes.rows * call.sizes.classes;
    EXPECT_LE(call.preferred(), logit_bytes * (call.sizes.rows > 8192 ? 0.5 : 1.1));
  }
}

TEST(LinearSchedule, LessMemoryMeansMoreProducts) {
  const Call call(8192, 4096, 128256);
  EXPECT_LE(call.preferred(/*compact=*/true), 1024 * kMiB);
  EXPECT_EQ(call.gemms(1024 * kMiB), 4);
  EXPECT_EQ(call.gemms(32 * kMiB), 4);
  EXPECT_EQ(Call(8192, 4096, 128256, {{"grad", "true"}, {"dtype", "fp16"}}).gemms(32 * kMiB), 5);
}

TEST(LinearSchedule, KeptExponentialsSaveTheirRowsProduct) {
  Call call(8192, 4096, 128256, {{"backward", "true"}});
  const double none = call.seconds(call.preferred());
  call.sizes.kept_rows = 4096;
  EXPECT_LT(call.seconds(call.preferred()), 0.9 * none);
  call.sizes.kept_rows = 8192;
  EXPECT_EQ(call.gemms(call.preferred()), 2);
  EXPECT_LE(call.preferred(), 200 * kMiB);
}

TEST(LinearSchedule, CublasNeedsLittleMoreMemory) {
  for (Call call :
       {Call(8192, 4096, 128256), Call(16384, 768, 50257), Call(8192, 4096, 128256, {})}) {
    const std::size_t own = call.preferred();
    call.sizes.uses_blas = true;
    EXPECT_LE(call.preferred(), own + 128 * kMiB);
    EXPECT_LE(call.minimum(), 32 * kMiB);
  }
}

std::set<std::string> kernels_of(const Settings& options, const Settings& more) {
  Settings all = options;
  all.insert(more.begin(), more.end());
  std::set<std::string> sources;
  for (const Launch& launch :
       Call(1, 512, 32000, all).problem.plan(profile_for_arch("sm_80"), {}).launches)
    sources.insert(emit_source(launch.kernel));
  return sources;
}

// PyTorch's layer chooses between the two ways by the row count, which a manifest does not record.
TEST(LinearPlan, HasTheKernelsOfItsLossAloneAndOfItsBackwardCall) {
  const Settings outputs = {{"entropy", "true"}, {"accuracy", "true"}, {"top_k", "true"}};
  for (Settings options : {Settings{}, Settings{{"linear_bias", "fp32"}, {"z_loss", "true"}}}) {
    std::set<std::string> apart = kernels_of(options, {{"backward", "true"}});
    options.insert(outputs.begin(), outputs.end());
    apart.merge(kernels_of(options, {}));
    EXPECT_EQ(kernels_of(options, {{"grad", "true"}}), apart);
  }
}

TEST(LinearSchedule, TheEstimatedTimeFallsAsTheBudgetGrows) {
  for (const Call& call : {Call(8192, 4096, 128256), Call(8192, 2304, 256000),
                           Call(16384, 896, 151936), Call(16384, 768, 50257)}) {
    for (std::size_t budget = 32 * kMiB; budget < call.preferred(); budget *= 2)
      EXPECT_LE(call.seconds(2 * budget), call.seconds(budget)) << budget;
  }
}

TEST(LinearSchedule, OnlyPassesBeforeTheClassifiersGradientBorrowIt) {
  Call call(8192, 4096, 128256);
  const double without = call.seconds(32 * kMiB);
  call.sizes.spare_bytes = 1002 * kMiB;
  EXPECT_LT(call.seconds(32 * kMiB), without);
  EXPECT_FALSE(LinearSchedule::within(call.problem, call.sizes, call.minimum() - 1));
  const LinearSchedule schedule =
      LinearSchedule::within(call.problem, call.sizes, 32 * kMiB).value();
  EXPECT_LE(schedule.bytes(), 32 * kMiB);
  for (const LinearPass& pass : schedule.passes()) {
    EXPECT_NE(pass.borrows, pass.grad_classifier);
    EXPECT_LE(pass.end, call.sizes.spare_bytes);
  }
}

TEST(LinearSchedule, AFrozenClassifierAndALossAloneSaveTheirProducts) {
  EXPECT_EQ(Call(8192, 4096, 128256, {{"grad_input", "true"}}).gemms(32 * kMiB), 2);
  const Call loss(65536, 4096, 128256, {});
  EXPECT_LE(loss.preferred(), 128 * kMiB);
  EXPECT_EQ(loss.gemms(loss.minimum()), 1);
}

TEST(LinearSchedule, EveryBudgetFromTheMinimumUpIsKept) {
  const std::vector<Settings> options = {
      {},
      {{"top_k", "5"}, {"grad", "true"}},
      {{"backward", "true"}},
      {{"grad", "true"}, {"linear_weight", "fp32"}, {"linear_bias", "fp32"}},
      {{"grad", "true"}, {"dtype", "fp16"}, {"target", "fp32"}},
      {{"grad", "true"}, {"filter_eps", "true"}, {"linear_bias", "fp32"}},
      {{"backward", "true"}, {"filter_eps", "true"}},
      {{"merge", "true"}},
      {{"grad_linear_weight", "bf16"}}};
  std::mt19937 random(3);
  const auto size = [&](int bits) {
    return static_cast<int>(1 + random() % (std::size_t{2} << random() % bits));
  };
  for (int trial = 0; trial < 3000; ++trial) {
    Call call(size(20) - 1, size(14), size(20), options[trial % options.size()]);
    call.sizes.uses_blas = call.problem.suits_blas() && random() % 2 == 0;
    call.sizes.stages_classifier_gradient = random() % 2 == 0;
    if (!call.problem.filter_eps && random() % 2 == 0) call.sizes.kept_rows = 64 * size(10);
    const std::size_t minimum = call.minimum();
    const std::size_t preferred = call.preferred();
    ASSERT_LE(minimum, preferred);
    ASSERT_FALSE(LinearSchedule::within(call.problem, call.sizes, minimum - 1));
    for (const std::size_t budget :
         {minimum, minimum + random() % (preferred - minimum + 1), preferred, 2 * preferred}) {
      const auto schedule = LinearSchedule::within(call.problem, call.sizes, budget);
      ASSERT_TRUE(schedule) << "trial " << trial;
      ASSERT_LE(schedule->bytes(), budget);
    }
  }
}

}  // namespace
}  // namespace kiln::codegen
