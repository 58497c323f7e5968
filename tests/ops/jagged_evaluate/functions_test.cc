// Every function of the expression language, and its derivative, against the C library's doubles.
#include <fmt/format.h>

#include <cmath>
#include <numbers>
#include <numeric>

#include "tests/segments/batch.h"

namespace kiln::test {
namespace {

struct Formula {
  const char* text;
  double (*value)(double x, double y);
};

#define KILN_FORMULA(text, value)                                                              \
  Formula {                                                                                    \
    text, []([[maybe_unused]] double x, [[maybe_unused]] double y) -> double { return value; } \
  }

double logistic(double x) { return 1 / (1 + std::exp(-x)); }

// x lies in (-4, 4) and y in (0.1, 0.9).
const std::vector<Formula> kFormulas = {
    KILN_FORMULA("x + y * 2 - -x / y", x + y * 2 + x / y),
    KILN_FORMULA("x // y + x % y", std::floor(x / y) * (1 - y) + x),
    KILN_FORMULA("fmod(x, y)", std::fmod(x, y)),
    KILN_FORMULA("y ** x - x ** 2 + 2 ** -y ** 3", std::pow(y, x) - x * x + std::exp2(-y * y * y)),
    KILN_FORMULA("abs(x) * sign(x - 1) + copysign(y, x)",
                 std::abs(x) * (x > 1 ? 1 : -1) + std::copysign(y, x)),
    KILN_FORMULA("maximum(x, y) - 3 * minimum(x, y)", std::max(x, y) - 3 * std::min(x, y)),
    KILN_FORMULA("floor(x) + 3 * ceil(x) + 9 * trunc(x) + 27 * round(x) + int(x)",
                 std::floor(x) + 3 * std::ceil(x) + 10 * std::trunc(x) + 27 * std::rint(x)),
    KILN_FORMULA("mantissa(x) * exp2(exponent(x) + 1) + nextafter(y, 9)", 2 * x + y),
    KILN_FORMULA("sqrt(y) + rsqrt(y) + hypot(x, y)",
                 std::sqrt(y) + 1 / std::sqrt(y) + std::hypot(x, y)),
    KILN_FORMULA("exp(x) + 2 * exp2(x) + 4 * expm1(y)",
                 std::exp(x) + 2 * std::exp2(x) + 4 * std::expm1(y)),
    KILN_FORMULA("log(y) + 2 * log2(y) + 4 * log10(y) - log1p(y)",
                 std::log(y) + 2 * std::log2(y) + 4 * std::log10(y) - std::log1p(y)),
    KILN_FORMULA("sin(x) + 2 * cos(x) + tan(y)", std::sin(x) + 2 * std::cos(x) + std::tan(y)),
    KILN_FORMULA("asin(y) + 2 * acos(y) + atan(x) + atan2(y, x)",
                 std::asin(y) + 2 * std::acos(y) + std::atan(x) + std::atan2(y, x)),
    KILN_FORMULA("sinh(y) + cosh(x) + tanh(x)", std::sinh(y) + std::cosh(x) + std::tanh(x)),
    KILN_FORMULA("asinh(x) + acosh(1 + y) + atanh(y)",
                 std::asinh(x) + std::acosh(1 + y) + std::atanh(y)),
    KILN_FORMULA("erf(x) + erfc(y) + pi", std::erf(x) + std::erfc(y) + std::numbers::pi),
    KILN_FORMULA("sigmoid(x) + silu(y) + softplus(x)",
                 logistic(x) + y * logistic(y) + std::log1p(std::exp(x))),
    KILN_FORMULA("gelu(x)", x * (1 + std::erf(x / std::sqrt(2))) / 2),
    KILN_FORMULA(
        "gelu_tanh(x)",
        x * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x))) / 2),
    KILN_FORMULA("relu(x) + leaky_relu(x, y) + elu(x, 2)",
                 x > 0 ? 3 * x : x * y + 2 * std::expm1(x)),
    KILN_FORMULA(
        "hardtanh(x, -1, y) + hardsigmoid(x) + clamp(x, y, 2)",
        std::clamp(x, -1.0, y) + std::clamp(x / 6 + 0.5, 0.0, 1.0) + std::clamp(x, y, 2.0)),
    KILN_FORMULA("hardshrink(x, y) + softshrink(x, 1) + lerp(x, 3, y)",
                 (std::abs(x) > y ? x : 0) + x - std::clamp(x, -1.0, 1.0) + x + y * (3 - x)),
    KILN_FORMULA("where(x > 0 and not y >= 0.5 or x <= -2, log(abs(x)), y)",
                 (x > 0 && y < 0.5) || x <= -2 ? std::log(std::abs(x)) : y),
    KILN_FORMULA("where(x < 0, y, sqrt(x)) + sqrt(relu(x))", x < 0 ? y : 2 * std::sqrt(x)),
};

using JaggedFunctions = JaggedTest;

TEST_F(JaggedFunctions, ValuesAndDerivativesMatchTheCLibrary) {
  constexpr std::int64_t kCount = 101;
  constexpr std::size_t kAtOnce = 4;
  Values xs(kCount);
  Values ys(kCount);
  std::uniform_real_distribution<float> uniform;
  for (double& x : xs) x = 8 * uniform(generator) - 4;
  for (double& y : ys) y = 0.1F + 0.8F * uniform(generator);
  for (std::size_t first = 0; first < kFormulas.size(); first += kAtOnce) {
    std::string expression;
    std::list<std::string> names;
    jagged::EvaluateArgs args{.inputs = {{"x", dense(DType::kFloat32, {kCount}, xs)},
                                         {"y", dense(DType::kFloat32, {kCount}, ys)}}};
    for (std::size_t i = first; i < first + kAtOnce; ++i) {
      expression +=
          fmt::format("f{0} = {1}; x{0} = derivative(f{0}, x); y{0} = derivative(f{0}, y);", i,
                      kFormulas.at(i).text);
      for (const char kind : {'f', 'x', 'y'})
        args.outputs.emplace_back(names.emplace_back(fmt::format("{}{}", kind, i)).c_str(),
                                  dense(DType::kFloat32, {kCount}));
    }
    args.expression = expression.c_str();
    jagged::evaluate(runtime, args);
    for (std::size_t output = 0; output < args.outputs.size(); ++output) {
      constexpr double kStep = 1e-7;
      const auto& [text, f] = kFormulas[first + output / 3];
      const double dx = output % 3 == 1 ? kStep : 0;
      const double dy = output % 3 == 2 ? kStep : 0;
      Values expected(kCount);
      for (int i = 0; i < kCount; ++i) {
        expected[i] = output % 3 == 0
                          ? f(xs[i], ys[i])
                          : (f(xs[i] + dx, ys[i] + dy) - f(xs[i] - dx, ys[i] - dy)) / (2 * kStep);
      }
      EXPECT_TRUE(all_close(values(args.outputs[output].get().tensor), expected,
                            [&](std::size_t i) { return 1e-5 * (1 + std::abs(expected[i])); }))
          << args.outputs[output].get().name << " of " << text;
    }
  }
}

TEST_F(JaggedFunctions, IntegersAreExactAndNeverTrap) {
  const std::vector<std::pair<std::string, Values>> cases = {
      {"a // b", {-4, -4, 3, 0, -5}},
      {"a % b", {1, -1, -1, 0, 0}},
      {"fmod(a, b)", {-1, 1, -1, 0, 0}},
      {"a ** b", {49, 0, 0, 1, 0}},
      {"(a & 6 | 8) ^ ~b", {-11, 15, 9, -11, 12}},
      {"(a << b + 62) >> 61", {0, 3, -4, -2, -3}},
      {"(lowest // b == lowest) + (lowest % b == 0) * 2", {2, 2, 2, 2, 3}},
      {"floor(big) + ceil(big) + trunc(big) + round(big) - 4 * big + a", {-7, 7, -7, 3, 5}},
      {"big + a - big", {-7, 7, -7, 3, 5}},
      {"int(a * 1e30) // 2 ** 62 + int(nan)", {-2, 1, -2, 1, 1}},
      {"(a > 0) + (a > b) + isnan(b / b) + isinf(a / b) + isfinite(a)", {1, 3, 1, 5, 3}},
      {"bf16(a * 1001) + fp16(a * 1001) - 2002 * a", {-2, 2, -2, 6, -14}},
  };
  std::string expression;
  std::list<std::string> names;
  jagged::EvaluateArgs args{.inputs = {{"a", integers({-7, 7, -7, 3, 5}, DType::kInt32)},
                                       {"b", integers({2, -2, -2, 0, -1})},
                                       {"lowest", std::numeric_limits<std::int64_t>::min()},
                                       {"big", (std::int64_t{1} << 60) + 1}}};
  for (const auto& entry : cases) {
    args.outputs.emplace_back(names.emplace_back(fmt::format("out{}", names.size())).c_str(),
                              dense(DType::kInt64, {5}));
    expression += fmt::format("{} = {};\n", names.back(), entry.first);
  }
  args.expression = expression.c_str();
  jagged::evaluate(runtime, args);
  for (std::size_t i = 0; i < cases.size(); ++i)
    EXPECT_EQ(values(args.outputs[i].get().tensor), cases[i].second) << cases[i].first;
}

TEST_F(JaggedFunctions, RandomNumbersFollowTheirDistributionsAndTheirSeeds) {
  const JaggedTensor& uniform = jagged(Structure::of({1000, 0, 4000}), DType::kFloat32, {8});
  const JaggedTensor& normal = like(uniform, DType::kFloat32, {8});
  const JaggedTensor& dice = like(uniform, DType::kInt32, {8});
  const auto draw = [&](std::int64_t seed, std::int64_t offset) {
    jagged::evaluate(runtime,
                     {.expression = "u = rand(seed, offset); n = randn(seed, offset + 1); d = "
                                    "randint(seed, offset + 2, 1, 7)",
                      .inputs = {{"seed", dense(DType::kInt64, {}, {static_cast<double>(seed)})},
                                 {"offset", offset}},
                      .outputs = {{"u", uniform}, {"n", normal}, {"d", dice}}});
    return values(uniform);
  };
  const auto mean_of_product = [](const Values& a, const Values& b) {
    return std::inner_product(a.begin(), a.end(), b.begin(), 0.0) / static_cast<double>(a.size());
  };
  const Values u = draw(1, 0);
  const Values ones(u.size(), 1);
  const double error = 5 / std::sqrt(static_cast<double>(u.size()));  // Of a mean, per deviation.
  EXPECT_THAT(u, testing::Each(testing::AllOf(testing::Ge(0), testing::Lt(1))));
  EXPECT_NEAR(mean_of_product(u, ones), 0.5, 0.29 * error);
  EXPECT_NEAR(mean_of_product(u, u), 1.0 / 3, 0.3 * error);
  EXPECT_NEAR(mean_of_product({u.begin() + 1, u.end()}, u), 0.25, 0.3 * error);
  EXPECT_NEAR(mean_of_product(values(normal), ones), 0, error);
  EXPECT_NEAR(mean_of_product(values(normal), values(normal)), 1, 1.42 * error);
  EXPECT_THAT(values(dice), testing::Each(testing::AllOf(testing::Ge(1), testing::Le(6))));
  EXPECT_NEAR(mean_of_product(values(dice), ones), 3.5, 1.71 * error);
  EXPECT_EQ(draw(1, 0), u);
  EXPECT_NEAR(mean_of_product(draw(2, 0), u), 0.25, 0.3 * error);
  EXPECT_NEAR(mean_of_product(draw(1, 1), u), 0.25, 0.3 * error);
}

}  // namespace
}  // namespace kiln::test
