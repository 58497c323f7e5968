// Every option, dtype and configuration against the reference, on random data.
#include <fmt/format.h>

#include <cmath>
#include <random>

#include "tests/ops/cross_entropy/random_case.h"
#include "tests/support/combinations.h"
#include "tests/support/kernel_test.h"

namespace kiln::test {
namespace {

using codegen::Settings;
using CrossEntropySweep = KernelTest;

const std::vector<std::string> kEither = {"false", "true"};
const std::vector<std::string> kLayouts = {"contiguous", "offset",     "padded",
                                           "gapped",     "transposed", "reversed"};

LossCase case_of(const Settings& settings) { return codegen::with_settings(LossCase{}, settings); }
bool is_valid(const Settings& settings) { return case_of(settings).is_valid(); }

void check_cases(const std::vector<Settings>& cases) {
  check_each(cases, [](const Settings& settings, Runtime& runtime) {
    check_cross_entropy(case_of(settings), runtime);
  });
}

TEST_F(CrossEntropySweep, Options) {
  Factors factors = loss_option_factors();
  factors["classes"] = {"7", "1000", "4099", "40000"};
  factors["layout"] = factors["grad_layout"] = {"contiguous", "gapped"};
  check_cases(covering_cases(factors, is_valid));
}

TEST_F(CrossEntropySweep, NoTarget) {
  check_cases(covering_cases({{"target", {"none"}},
                              {"classes", {"33", "20011"}},
                              {"temperature", {"", "per_row"}},
                              {"softcap", {"", "5"}},
                              {"padding", {"", "11"}},
                              {"top_k", {"", "20"}},
                              {"given_classes", {"", "int64"}},
                              {"entropy", kEither},
                              {"argmax", kEither}},
                             is_valid));
}

// Few cases, as each width of shard has its own kernels.
TEST_F(CrossEntropySweep, Shards) {
  std::vector<Settings> cases = {
      {{"classes", "20011"}, {"gradient", "backward_in_place"}, {"top_k", "20"}, {"padding", "11"}},
      {{"weight", "bf16"},
       {"label_smoothing", "0.1"},
       {"z_loss", "0.01"},
       {"softcap", "5"},
       {"temperature", "per_row"},
       {"top_k", "20"},
       {"given_classes", "int64"},
       {"entropy", "true"},
       {"argmax", "true"},
       {"padding", "11"}},
      {{"target", "bf16"},
       {"dtype", "fp32"},
       {"weight", "fp32"},
       {"reduction", "none"},
       {"grad_output", "per_row"}},
      {{"dtype", "fp16"}, {"label_smoothing", "0.1"}, {"layout", "gapped"}, {"rows", "2x3"}},
      {{"target", "none"}, {"gradient", "none"}, {"argmax", "true"}}};
  for (Settings& settings : cases) settings.insert({{"sharded", "true"}, {"gradient", "backward"}});
  check_cases(cases);
}

TEST_F(CrossEntropySweep, Layouts) {
  check_cases(covering_cases({{"rows", {"scalar", "1", "3x1x2", "2x3x2x2"}},
                              {"classes", {"24", "2051"}},
                              {"dtype", {"bf16", "fp32"}},
                              {"layout", kLayouts},
                              {"grad_layout", kLayouts},
                              {"gradient", {"fused", "backward"}}},
                             is_valid));
}

TEST_F(CrossEntropySweep, RowCountsOnEitherSideOfEachBucket) {
  std::vector<Settings> cases;
  for (const int size : codegen::RowBucket::kSizes) {
    for (const int rows : {size, size + 1}) {
      for (const char* gradient : {"none", "fused"}) {
        cases.push_back({{"rows", std::to_string(rows)},
                         {"classes", size > 1024 ? "3" : "1500"},
                         {"gradient", gradient},
                         {"lse", "false"},
                         {"weight", "fp32"}});
      }
    }
  }
  check_cases(cases);
}

TEST_F(CrossEntropySweep, WidthsFromOneToPastAMillion) {
  check_cases(covering_cases(
      {{"rows", {"2"}},
       {"classes", {"1", "2", "8", "9", "127", "1025", "50257", "262144", "1100003"}},
       {"dtype", {"bf16", "fp32"}},
       {"gradient", {"none", "fused_in_place", "backward"}}},
      is_valid));
}

// As the most demanding problem that the case can pose.
bool can_run(const Settings& settings) {
  const auto [test, config] = split_config(settings);
  const LossCase test_case = case_of(test);
  codegen::CrossEntropyProblem problem{.classes = static_cast<int>(test_case.classes),
                                       .rows = codegen::RowBucket(5),
                                       .alignment = codegen::Alignment::kAny,
                                       .dtype = test_case.dtype,
                                       .top_k = {test_case.top_k > 0}};
  try {
    problem.plan(executor().device().profile(), config);
    problem.backward = true;
    if (test_case.gradient >= Gradient::kBackward)
      problem.plan(executor().device().profile(), config);
  } catch (const std::invalid_argument&) {
    return false;
  }
  return true;
}

void check_configurations(Factors factors) {
  factors.insert({{"dtype", {"bf16", "fp32"}},
                  {"gradient", {"none", "fused_in_place", "backward"}},
                  {"layout", {"padded", "gapped"}},
                  {"grad_layout", {"padded", "offset"}},
                  {"top_k", {"", "20"}},
                  {"lse", kEither},
                  {"argmax", {"true"}},
                  {"config.vector", {"1", "2", "4", "8"}},
                  {"config.unroll", {"1", "4"}},
                  {"config.residence", {"memory", "registers", "shared"}},
                  {"config.skip_ignored", kEither}});
  check_cases(covering_cases(factors, can_run));
}

TEST_F(CrossEntropySweep, ConfigurationsWithRowsThatShareABlock) {
  check_configurations({{"classes", {"96", "203"}},
                        {"config.threads_per_row", {"1", "4", "16", "32"}},
                        {"config.rows_per_block", {"2", "8", "32"}}});
}

TEST_F(CrossEntropySweep, ConfigurationsWithBlocksThatShareARow) {
  check_configurations({{"classes", {"8192", "17003"}},
                        {"config.threads_per_row", {"32", "256", "1024"}},
                        {"config.cluster", {"1", "2", "4", "8", "16"}}});
}

TEST_F(CrossEntropySweep, RandomShapesStridesAndOptions) {
  std::mt19937 random(7);
  const auto pick = [&](const std::vector<std::string>& values) {
    return values[random() % values.size()];
  };
  std::vector<Settings> cases;
  while (cases.size() < 24 + sweep_size()) {
    Settings settings = {
        {"seed", std::to_string(cases.size())},
        {"rows", fmt::format("{}x{}", 1 + random() % 4, 1 + random() % 5)},
        {"classes", std::to_string(1 + random() % (std::size_t{2} << random() % 16))},
        {"layout", pick(kLayouts)},
        {"grad_layout", pick(kLayouts)}};
    add_random_settings(loss_option_factors(), random, settings);
    if (is_valid(settings)) cases.push_back(settings);
  }
  check_cases(cases);
}

}  // namespace
}  // namespace kiln::test
