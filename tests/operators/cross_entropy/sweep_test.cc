// Every option, dtype and configuration against the reference, on random data.
#include <fmt/format.h>

#include <cmath>
#include <random>

#include "tests/operators/cross_entropy/random_case.h"
#include "tests/support/combinations.h"
#include "tests/support/kernel_test.h"

namespace kiln::test {
namespace {

using codegen::Settings;
using CrossEntropySweep = KernelTest;

const std::vector<std::string> kFloats = {"fp16", "bf16", "fp32"};
const std::vector<std::string> kEither = {"false", "true"};
const std::vector<std::string> kLayouts = {"contiguous", "offset",     "padded",
                                           "gapped",     "transposed", "reversed"};
const std::vector<std::string> kGradients = {"none", "fused", "fused_in_place", "backward",
                                             "backward_in_place"};

RandomCase case_of(const Settings& settings) {
  return codegen::with_settings(RandomCase{}, settings);
}
bool is_valid(const Settings& settings) { return case_of(settings).is_valid(); }

void check_cases(const std::vector<Settings>& cases) {
  Runtime runtime = make_runtime();
  check_each(cases, [&](const Settings& settings) { case_of(settings).check(runtime); });
}

Factors option_factors() {
  return {{"dtype", kFloats},
          {"target", {"int32", "int64", "int64", "fp16", "bf16", "fp32"}},
          {"weight", {"", "fp16", "bf16", "fp32"}},
          {"given_classes", {"", "int32", "int64"}},
          {"reduction", {"mean", "sum", "none"}},
          {"gradient", kGradients},
          {"grad_output", {"", "host", "device", "per_row"}},
          {"temperature", {"", "host", "device", "per_row"}},
          {"divisor", {"", "host", "device"}},
          {"ignore_index", {"", "-1", "0"}},
          {"label_smoothing", {"", "0.1", "1"}},
          {"softcap", {"", "5"}},
          {"z_loss", {"", "0.01"}},
          {"padding", {"", "11"}},
          {"top_k", {"", "1", "20", "32"}},
          {"lse", kEither},
          {"entropy", kEither},
          {"argmax", kEither},
          {"rank", kEither},
          {"batch_invariant", kEither},
          {"own_workspace", kEither}};
}

TEST_F(CrossEntropySweep, Options) {
  Factors factors = option_factors();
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

// A setting whose name starts with "config." overrides the planner.
struct Configured {
  Settings test;
  Settings config;

  explicit Configured(const Settings& settings) {
    constexpr std::string_view kPrefix = "config.";
    for (const auto& [name, value] : settings) {
      (name.starts_with(kPrefix) ? config[name.substr(kPrefix.size())] : test[name]) = value;
    }
  }

  // As the most demanding problem that the case can pose.
  bool can_run() const {
    const RandomCase test_case = case_of(test);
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
};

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
  check_each(covering_cases(
                 factors, [](const Settings& settings) { return Configured(settings).can_run(); }),
             [](const Settings& settings) {
               const Configured configured(settings);
               Runtime runtime = make_runtime(configured.config);
               case_of(configured.test).check(runtime);
             });
}

TEST_F(CrossEntropySweep, ConfigurationsWithRowsThatShareABlock) {
  check_configurations({{"classes", {"96", "203"}},
                        {"config.threads_per_row", {"4", "16", "32"}},
                        {"config.rows_per_block", {"2", "8"}}});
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
    // Half the options are left at their defaults, as few callers pass many.
    for (const auto& [name, values] : option_factors()) {
      if (const std::string value = pick(values); !value.empty() && random() % 2 == 0)
        settings[name] = value;
    }
    if (is_valid(settings)) cases.push_back(settings);
  }
  check_cases(cases);
}

}  // namespace
}  // namespace kiln::test
