#include <gmock/gmock.h>

#include <algorithm>
#include <random>

#include "tests/ops/scale/reference.h"
#include "tests/support/guarded_tensor.h"
#include "tests/support/kernel_test.h"

namespace kiln::test {
namespace {

class Scale : public KernelTest {
 protected:
  std::vector<double> random_values(DType dtype, std::int64_t count) {
    std::normal_distribution<double> normal;
    std::vector<double> values(count);
    std::ranges::generate(values, [&] { return round_to(dtype, normal(random)); });
    return values;
  }

  static std::vector<double> times(DType dtype, std::vector<double> values, float factor) {
    values = reference::scale(std::move(values), factor);
    for (double& value : values) value = round_to(dtype, round_to(DType::kFloat32, value));
    return values;
  }

  Runtime runtime = make_runtime();
  std::mt19937 random;
};

TEST_F(Scale, RoundsOnceAtAnyLengthAndAlignment) {
  for (const DType dtype : {DType::kBFloat16, DType::kFloat16, DType::kFloat32}) {
    for (const Layout layout : {Layout::kContiguous, Layout::kOffset}) {
      for (const std::int64_t count : {0, 1, 16384, 40001}) {
        const std::vector<double> values = random_values(dtype, count);
        const GuardedTensor input(dtype, {count}, values, layout);
        const GuardedTensor out(dtype, {count});
        scale(runtime, {.input = input, .factor = 1.0F / 3, .out = out});
        EXPECT_TRUE(all_equal(out.values(), times(dtype, values, 1.0F / 3)));
        EXPECT_TRUE(input.untouched());
      }
    }
  }
}

TEST_F(Scale, AnyConfigurationGivesTheSame) {
  const std::vector<double> values = random_values(DType::kBFloat16, 70001);
  const GuardedTensor input(DType::kBFloat16, {70001}, values);
  for (const auto& [threads, vectors] : {std::pair("128", "1"), {"1024", "8"}}) {
    Runtime tuned = make_runtime({{"threads", threads}, {"vectors", vectors}});
    const GuardedTensor out(DType::kBFloat16, {70001});
    scale(tuned, {.input = input, .factor = 0.3F, .out = out});
    EXPECT_TRUE(all_equal(out.values(), times(DType::kBFloat16, values, 0.3F)));
  }
}

TEST_F(Scale, TakesAFactorOnTheDeviceInPlaceOrNot) {
  const std::vector<double> values = random_values(DType::kBFloat16, 40000);
  for (const float value : {1.0F, -0.7F}) {
    const GuardedTensor factor(DType::kFloat32, {}, {value});
    const GuardedTensor input(DType::kBFloat16, {200, 200}, values);
    const GuardedTensor out(DType::kBFloat16, {200, 200});
    for (const GuardedTensor* result : {&out, &input}) {
      scale(runtime, {.input = input, .factor = factor, .out = *result});
      EXPECT_TRUE(all_equal(result->values(), times(DType::kBFloat16, values, value)));
    }
  }
}

TEST_F(Scale, RefusesBadArgumentsAndWritesNothing) {
  const GuardedTensor out(DType::kFloat32, {2, 3});
  const GuardedTensor gapped(DType::kFloat32, {2, 3}, Layout::kGapped);
  const GuardedTensor narrow(DType::kFloat16, {2, 3});
  const GuardedTensor flat(DType::kFloat32, {6});
  const auto refuses = [&](const ScaleArgs& args, const char* cause) {
    EXPECT_THAT([&] { scale(runtime, args); },
                testing::ThrowsMessage<Error>(testing::HasSubstr(cause)));
  };
  refuses({.input = out, .out = out}, "must be given");
  refuses({.input = gapped, .factor = 2, .out = out}, "be contiguous");
  refuses({.input = narrow, .factor = 2, .out = out}, "out has dtype fp32");
  refuses({.input = flat, .factor = 2, .out = out}, "have shape [6]");
  refuses({.input = out, .factor = flat, .out = out}, "have one element");
  EXPECT_TRUE(out.untouched());
}

}  // namespace
}  // namespace kiln::test
