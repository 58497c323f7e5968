#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <random>

#include "tests/ops/normalize/reference.h"
#include "tests/support/guarded_tensor.h"
#include "tests/support/kernel_test.h"
#include "tests/support/numbers.h"

namespace kiln::test {
namespace {

using codegen::Settings;
using Normalize = KernelTest;
using Values = std::vector<double>;

constexpr float kEps = 0.01F;

struct Case {
  int function = 0;  // A RowFunction.
  int rows = 3;
  int columns = 64;
  DType dtype = DType::kBFloat16;
  DType parameters = DType::kBFloat16;
  Layout layout = Layout::kContiguous;
  Layout out_layout = Layout::kContiguous;
  bool weight = false;
  bool bias = false;
  bool residual = false;

  template <class Self, class Visit>
  static void fields(Self& self, Visit&& visit) {
    visit("function", self.function, "");
    visit("rows", self.rows, "");
    visit("columns", self.columns, "");
    visit("dtype", self.dtype, "");
    visit("parameters", self.parameters, "");
    visit("layout", self.layout, "");
    visit("out_layout", self.out_layout, "");
    visit("weight", self.weight, "");
    visit("bias", self.bias, "");
    visit("residual", self.residual, "");
  }

  RowFunction kind() const { return static_cast<RowFunction>(function); }
  bool is_norm() const { return kind() >= RowFunction::kLayerNorm; }
};

// One rounding, and fp32's error in terms as large as the largest result, or `floor`.
void expect_close(const char* name, const GuardedTensor& actual, const Values& expected,
                  double floor) {
  for (const double each : expected) floor = std::max(floor, std::abs(each));
  EXPECT_TRUE(all_close(actual.values(), expected, [&](std::size_t i) {
    return rounding_error(actual.dtype(), expected[i]) + 4e-6 * floor;
  })) << name;
}

class Call : Case {
 public:
  explicit Call(const Case& given) : Case(given) {}

  void check(Runtime& runtime) {
    const GuardedTensor out(dtype, shape_, out_layout);
    const GuardedTensor sum(dtype, shape_, out_layout);
    const GuardedTensor grad_input(dtype, shape_, out_layout);
    const GuardedTensor statistics(DType::kFloat32, {rows, 2});
    const GuardedTensor grad_weight(parameters, {columns});
    const GuardedTensor grad_bias(parameters, {columns});
    const auto if_has = [](bool has, const GuardedTensor& tensor) {
      return has ? TensorRef(tensor) : TensorRef();
    };
    const NormalizeArgs args = {.function = kind(),
                                .input = input_,
                                .residual = if_has(residual, residual_),
                                .weight = if_has(weight, weight_),
                                .bias = if_has(bias, bias_),
                                .eps = is_norm() ? std::optional(kEps) : std::nullopt,
                                .grad_output = grad_output_,
                                .grad_sum = if_has(residual, grad_sum_),
                                .out = out,
                                .sum = if_has(residual, sum),
                                .statistics = if_has(is_norm(), statistics),
                                .grad_input = grad_input,
                                .grad_weight = if_has(weight, grad_weight),
                                .grad_bias = if_has(bias, grad_bias)};
    normalize(runtime, args);
    normalize_backward(runtime, args);

    const Expected expected = expect(out.values());
    expect_close("out", out, expected.out, 0);
    expect_close("grad_input", grad_input, expected.grad_input, 1);
    if (residual) expect_close("sum", sum, expected.sum, 0);
    if (weight) expect_close("grad_weight", grad_weight, expected.grad_weight, 1);
    if (bias) expect_close("grad_bias", grad_bias, expected.grad_bias, 1);
  }

 private:
  struct Expected {
    Values sum, out, grad_input, grad_weight, grad_bias;
  };

  Values random(std::int64_t count, double mean) {
    std::normal_distribution<double> normal(mean, 1);
    Values values(count);
    std::ranges::generate(values, [&] { return normal(generator_); });
    return values;
  }

  GuardedTensor random_rows(double mean) {
    return {dtype, shape_, random(std::int64_t{rows} * columns, mean), layout};
  }

  Expected expect(const Values& stored) const {
    const Values addends = residual_.values();
    const Values upstream = grad_output_.values();
    const Values grad_sum = grad_sum_.values();
    const Values weights = weight ? weight_.values() : Values(columns, 1);
    const Values biases = bias ? bias_.values() : Values(columns, 0);
    Expected expected = {input_.values(), {}, {}, Values(columns), Values(columns)};
    Values g = upstream;
    for (std::size_t i = 0; i < g.size(); ++i) {
      g[i] *= weights[i % columns];
      if (residual) expected.sum[i] = round_to(dtype, expected.sum[i] + addends[i]);
    }
    for (std::size_t first = 0; first < g.size(); first += columns) {
      const auto row = [&](const Values& all) { return std::span(all).subspan(first, columns); };
      const auto [y, dx] = is_norm() ? reference::norm(row(expected.sum), row(g), kEps,
                                                       kind() == RowFunction::kLayerNorm)
                                     : reference::softmax(row(expected.sum), row(g), row(stored),
                                                          kind() == RowFunction::kLogSoftmax);
      for (int i = 0; i < columns; ++i) {
        expected.out.push_back(y[i] * weights[i] + biases[i]);
        expected.grad_input.push_back(dx[i] + (residual ? grad_sum[first + i] : 0));
        expected.grad_weight[i] += upstream[first + i] * y[i];
        expected.grad_bias[i] += upstream[first + i];
      }
    }
    return expected;
  }

  std::mt19937 generator_{1};
  Shape shape_ = {rows, columns};
  GuardedTensor input_ = random_rows(2);
  GuardedTensor residual_ = random_rows(0);
  GuardedTensor grad_output_ = random_rows(0);
  GuardedTensor grad_sum_ = random_rows(0);
  GuardedTensor weight_{parameters, {columns}, random(columns, 1), layout};
  GuardedTensor bias_{parameters, {columns}, random(columns, 0)};
};

void check_case(const Settings& settings, Runtime& runtime) {
  Call(codegen::with_settings(Case{}, settings)).check(runtime);
}

TEST_F(Normalize, MatchesTheReference) {
  const Factors factors = {{"function", {"0", "1", "2", "3"}},
                           {"rows", {"0", "1", "5"}},
                           {"columns", {"1", "7", "128", "1001", "4096", "20003"}},
                           {"dtype", {"bf16", "fp16", "fp32"}},
                           {"parameters", {"bf16", "fp32"}},
                           {"layout", {"contiguous", "offset", "padded"}},
                           {"out_layout", {"contiguous", "offset"}},
                           {"weight", {"false", "true"}},
                           {"bias", {"false", "true"}},
                           {"residual", {"false", "true"}}};
  const auto is_allowed = [](const Settings& settings) {
    const auto given = codegen::with_settings(Case{}, settings);
    return given.is_norm() || !(given.weight || given.bias);
  };
  check_each(covering_cases(factors, is_allowed), check_case);
}

// With more rows than groups, each takes several, and the last ones fewer than the first.
TEST_F(Normalize, GroupsSumTheirRowsInRegistersOrInMemory) {
  std::vector<Settings> cases = {{{"rows", "4300"},
                                  {"columns", "12"},
                                  {"config.resident_blocks", "1"},
                                  {"config.rows_per_block", "4"},
                                  {"config.threads_per_row", "32"}},
                                 {{"rows", "300"},
                                  {"columns", "260"},
                                  {"config.resident_blocks", "1"},
                                  {"config.rows_per_block", "1"},
                                  {"config.threads_per_row", "64"},
                                  {"config.residence", "memory"}}};
  if (executor().device().profile().max_cluster >= 8) {
    cases.push_back({{"rows", "75"},
                     {"columns", "1100"},
                     {"config.cluster", "8"},
                     {"config.resident_blocks", "1"}});
  }
  if (on_gpu()) {
    cases.push_back({{"rows", "700"}, {"columns", "4096"}});
    cases.push_back({{"rows", "40"}, {"columns", "65536"}});
    cases.push_back({{"rows", "12"}, {"columns", "300001"}});
  }
  for (Settings& each : cases)
    each.insert({{"function", "2"}, {"weight", "true"}, {"bias", "true"}, {"parameters", "fp32"}});
  check_each(cases, check_case);
}

TEST_F(Normalize, ALayerNormLosesNothingToALargeMean) {
  Runtime runtime = make_runtime();
  Values values(2 * 3000, 1e7 / 3);
  for (int i = 0; i < 3000; ++i) values[i] = 1e6 + (i % 2 == 0 ? 64 : -64);
  const GuardedTensor input(DType::kFloat32, {2, 3000}, values);
  normalize(runtime, {.function = RowFunction::kLayerNorm, .input = input, .out = input});
  const Values out = input.values();
  for (int i = 0; i < 3000; ++i) {
    ASSERT_NEAR(out[i], i % 2 == 0 ? 1 : -1, 2e-3);
    ASSERT_EQ(out[3000 + i], 0);
  }
}

TEST_F(Normalize, BadArgumentsAreNamed) {
  Runtime runtime = make_runtime();
  const GuardedTensor rows(DType::kFloat32, {2, 8});
  const GuardedTensor out(DType::kFloat32, {2, 8});
  const GuardedTensor vector(DType::kFloat32, {8});
  const auto expect_refused = [&](const NormalizeArgs& args, const char* message, bool backward) {
    EXPECT_THAT([&] { backward ? normalize_backward(runtime, args) : normalize(runtime, args); },
                testing::ThrowsMessage<Error>(testing::HasSubstr(message)));
  };
  expect_refused({.input = rows}, "out must be given", false);
  expect_refused({.input = rows, .out = vector}, "out has shape [8]", false);
  expect_refused({.input = rows, .weight = vector, .out = out}, "only a norm has a weight", false);
  expect_refused({.input = rows, .out = rows, .sum = out}, "so residual must be too", false);
  expect_refused({.function = RowFunction::kRmsNorm, .input = rows, .eps = -1, .out = out},
                 "eps is -1", false);
  expect_refused(
      {.function = RowFunction::kRmsNorm, .input = rows, .grad_output = rows, .grad_input = out},
      "statistics must be given", true);
  EXPECT_TRUE(out.untouched());
}

}  // namespace
}  // namespace kiln::test
