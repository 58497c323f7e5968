// Every option, dtype, schedule and tiling against the reference, on random data.
#include <fmt/format.h>

#include "codegen/gemm/config.h"
#include "tests/ops/linear_cross_entropy/random_case.h"
#include "tests/support/kernel_test.h"

namespace kiln::test {
namespace {

using codegen::Settings;
using LinearSweep = KernelTest;

const std::vector<std::string> kEither = {"false", "true"};
const std::vector<std::string> kLayouts = {"contiguous", "offset", "padded", "gapped", "reversed"};
const std::vector<std::string> kBudgets = {"preferred", "between", "scarce", "minimum"};

LinearCase case_of(const Settings& settings) {
  return codegen::with_settings(LinearCase{}, split_config(settings).first);
}
bool is_valid(const Settings& settings) { return case_of(settings).is_valid(); }

void check_cases(const std::vector<Settings>& cases) {
  check_each(cases,
             [](const Settings& settings, Runtime& runtime) { case_of(settings).check(runtime); });
}

Factors option_factors() {
  Factors factors = loss_option_factors();
  factors["gradient"] = {"none", "fused", "backward"};
  factors["target"] = {"int32", "int64", "int64", "bf16", "fp32"};
  factors.insert({{"positions", {"", "2"}},
                  {"shift", {"", "1"}},
                  {"master_weights", kEither},
                  {"bias", {"", "bf16", "fp32"}},
                  {"gradients", {"xwb", "x", "w", "b"}},
                  {"wide_gradient", kEither},
                  {"accumulate", kEither},
                  {"grad_lse", {"", "host", "per_row"}},
                  {"grad_entropy", {"", "per_row"}},
                  {"grad_given", kEither},
                  {"mean_logit", kEither},
                  {"log_sum_sq_probs", kEither},
                  {"token_scaling", kEither},
                  {"accuracy", kEither},
                  {"kept_rows", {"", "64", "128"}},
                  {"config.gemm", {"", "portable", "cublas"}},
                  {"budget", kBudgets}});
  return factors;
}

TEST_F(LinearSweep, Options) {
  Factors factors = option_factors();
  factors.insert({{"rows", {"2x37"}}, {"classes", {"801"}}, {"features", {"20"}}});
  check_cases(covering_cases(factors, is_valid, cover_of_long_sweep()));
}

// Few options are left out together in the cases above, and this route needs several to be.
TEST_F(LinearSweep, StoredExponentials) {
  check_cases(covering_cases({{"rows", {"100"}},
                              {"classes", {"1601"}},
                              {"features", {"24"}},
                              {"gradient", {"fused"}},
                              {"dtype", {"bf16", "fp32"}},
                              {"weight", {"", "fp32"}},
                              {"label_smoothing", {"", "0.1"}},
                              {"softcap", {"", "5"}},
                              {"z_loss", {"", "0.01"}},
                              {"temperature", {"", "per_row"}},
                              {"bias", {"", "fp32"}},
                              {"token_scaling", kEither},
                              {"grad_lse", {"", "per_row"}},
                              {"entropy", {"true"}},
                              {"grad_entropy", {"", "per_row"}},
                              {"top_k", {"", "5"}},
                              {"master_weights", kEither},
                              {"budget", {"preferred", "scarce"}},
                              {"batch_chunk_size", {"", "64"}}},
                             [](const Settings& settings) {
                               return !settings.contains("label_smoothing") ||
                                      !settings.contains("softcap");
                             }));
}

// Each line is another way for the backward call to turn them into the gradient.
TEST_F(LinearSweep, KeptExponentials) {
  const std::vector<Settings> ways = {
      {{"reduction", "none"}, {"grad_output", "per_row"}, {"bias", "fp32"}},
      {{"entropy", "true"}, {"grad_entropy", "per_row"}, {"temperature", "per_row"}},
      {{"dtype", "fp16"}, {"softcap", "5"}, {"master_weights", "true"}},
      {{"dtype", "fp16"}, {"entropy", "true"}, {"grad_entropy", "host"}, {"gradients", "w"}},
      {{"label_smoothing", "0.1"}, {"weight", "fp32"}, {"gradients", "x"}},
      {{"given_classes", "int32"}, {"grad_given", "true"}, {"softcap", "5"}},
      {{"given_classes", "int64"}, {"grad_given", "true"}, {"target", "none"}, {"dtype", "fp32"}},
      {{"sharded", "true"}, {"padding", "11"}}};
  const std::vector<Settings> schedules = {
      {{"kept_rows", "192"}},
      {{"kept_rows", "192"}, {"budget", "scarce"}, {"config.gemm", "cublas"}},
      {{"kept_rows", "64"}, {"budget", "between"}}};
  std::vector<Settings> cases;
  for (const Settings& way : ways) {
    for (Settings settings : schedules) {
      settings.insert(way.begin(), way.end());
      settings.insert(
          {{"gradient", "backward"}, {"rows", "2x85"}, {"classes", "1601"}, {"features", "24"}});
      cases.push_back(settings);
    }
  }
  check_cases(cases);
}

// Its share of each gradient is added apart, but for the rows whose logits are too widely spread.
TEST_F(LinearSweep, SmoothingAsAnOuterProduct) {
  check_cases(covering_cases({{"label_smoothing", {"0.3"}},
                              {"rows", {"2x85"}},
                              {"classes", {"801"}},
                              {"features", {"72"}},
                              {"bias", {"fp32"}},
                              {"argmax", {"true"}},
                              {"weight", {"", "fp32"}},
                              {"spread", {"2", "10"}},
                              {"gradient", {"fused", "backward"}},
                              {"kept_rows", {"64", "192"}},
                              {"batch_chunk_size", {"", "64"}},
                              {"padding", {"", "11"}}},
                             is_valid));
}

// An odd class count splits each of cuBLAS's GEMMs, and a small budget splits the logits too.
TEST_F(LinearSweep, Cublas) {
  check_cases(covering_cases({{"config.gemm", {"cublas"}},
                              {"rows", {"0", "3", "2x90"}},
                              {"classes", {"1", "1600", "1601"}},
                              {"features", {"45"}},
                              {"dtype", {"bf16", "fp16", "fp32"}},
                              {"grad_layout", kLayouts},
                              {"gradient", {"fused", "backward"}},
                              {"bias", {"fp32"}},
                              {"budget", kBudgets},
                              {"batch_chunk_size", {"", "64"}},
                              {"accumulate", kEither},
                              {"padding", {"", "300"}}},
                             is_valid));
}

// Few cases, as each needs the kernels of three calls.
TEST_F(LinearSweep, Shards) {
  std::vector<Settings> cases = {
      {{"padding", "11"}, {"accumulate", "true"}, {"budget", "minimum"}, {"classes", "2100"}},
      {{"padding", "11"}, {"layout", "offset"}, {"grad_layout", "gapped"}, {"shift", "2"}},
      {{"weight", "bf16"},
       {"label_smoothing", "0.1"},
       {"z_loss", "0.01"},
       {"bias", "fp32"},
       {"entropy", "true"},
       {"grad_entropy", "per_row"},
       {"argmax", "true"},
       {"accuracy", "true"},
       {"top_k", "20"},
       {"given_classes", "int32"},
       {"grad_given", "true"},
       {"softcap", "5"},
       {"temperature", "per_row"},
       {"padding", "11"}},
      {{"dtype", "fp16"},
       {"weight", "fp32"},
       {"label_smoothing", "0.1"},
       {"positions", "2"},
       {"token_scaling", "true"},
       {"reduction", "none"},
       {"grad_output", "per_row"}},
      {{"dtype", "fp32"},
       {"target", "bf16"},
       {"weight", "fp32"},
       {"reduction", "sum"},
       {"padding", "11"}},
      {{"target", "none"}, {"gradient", "none"}, {"top_k", "5"}, {"rows", "150"}}};
  for (Settings& settings : cases) {
    settings.insert({{"sharded", "true"},
                     {"gradient", "backward"},
                     {"rows", "2x37"},
                     {"classes", "601"},
                     {"features", "24"}});
  }
  check_cases(cases);
}

// The first cases share their kernels, and take every route.
TEST_F(LinearSweep, Filtering) {
  std::vector<Settings> cases = {
      {{"budget", "preferred"}},
      {{"batch_chunk_size", "256"}, {"accumulate", "true"}, {"padding", "11"}},
      {{"budget", "minimum"}, {"layout", "offset"}, {"grad_layout", "gapped"}, {"shift", "2"}},
      {{"budget", "scarce"}, {"exact_grad_input", "true"}},
      {{"budget", "between"}, {"exact_grad_linear_weight", "true"}},
      {{"budget", "scarce"}, {"gradients", "x"}},
      {{"budget", "scarce"}, {"gradients", "wb"}},
      {{"filter_eps", "0"}, {"budget", "scarce"}},
      {{"gradient", "backward"}, {"budget", "minimum"}},
      {{"gradient", "backward"}, {"sharded", "true"}, {"padding", "11"}},
      {{"dtype", "fp32"}, {"budget", "scarce"}, {"exact_grad_input", "true"}},
      {{"dtype", "fp32"}, {"budget", "scarce"}, {"accumulate", "true"}},
      {{"dtype", "fp16"},
       {"wide_gradient", "true"},
       {"master_weights", "true"},
       {"budget", "between"},
       {"argmax", "true"},
       {"top_k", "5"},
       {"rank", "true"},
       {"mean_logit", "true"},
       {"given_classes", "int32"},
       {"weight", "fp32"},
       {"softcap", "30"},
       {"z_loss", "0.01"},
       {"entropy", "true"},
       {"grad_entropy", "host"}}};
  for (Settings& settings : cases) {
    settings.insert({{"filter_eps", "0.004"},
                     {"gradient", "fused"},
                     {"rows", "2x350"},
                     {"classes", "3001"},
                     {"features", "16"},
                     {"spread", "1"},
                     {"bias", "fp32"},
                     {"config.workers", "3"}});
  }
  check_cases(cases);
}

TEST_F(LinearSweep, GradientOfGivenClasses) {
  std::vector<Settings> cases = {
      {{"gradient", "fused"}, {"budget", "minimum"}, {"shift", "1"}, {"log_sum_sq_probs", "true"}},
      {{"gradient", "fused"}, {"entropy", "true"}, {"grad_entropy", "per_row"}},
      {{"dtype", "fp16"},
       {"softcap", "5"},
       {"temperature", "per_row"},
       {"entropy", "true"},
       {"grad_entropy", "per_row"},
       {"positions", "2"}},
      {{"dtype", "fp32"},
       {"target", "none"},
       {"budget", "minimum"},
       {"mean_logit", "true"},
       {"rows", "150"}}};
  for (Settings& settings : cases) {
    settings.insert({{"given_classes", "int64"},
                     {"grad_given", "true"},
                     {"gradient", "backward"},
                     {"rows", "2x37"},
                     {"classes", "1601"},
                     {"features", "24"}});
  }
  check_cases(cases);
}

// A large spread gives the tiles of a row different references.
TEST_F(LinearSweep, Moments) {
  check_cases(covering_cases({{"mean_logit", {"true"}},
                              {"log_sum_sq_probs", {"true"}},
                              {"classes", {"1601"}},
                              {"spread", {"2", "10"}}},
                             is_valid));
}

TEST_F(LinearSweep, NoTarget) {
  check_cases({{{"target", "none"},
                {"classes", "1001"},
                {"top_k", "20"},
                {"given_classes", "int64"},
                {"entropy", "true"},
                {"argmax", "true"}},
               {{"target", "none"},
                {"rows", "2x70"},
                {"shift", "3"},
                {"softcap", "5"},
                {"temperature", "per_row"},
                {"padding", "11"}}});
}

// None of these needs a kernel of its own, so they are cheap to cover.
TEST_F(LinearSweep, SizesLayoutsAndSchedules) {
  check_cases(covering_cases({{"rows", {"2x90", "301"}},
                              {"classes", {"1", "130", "1601"}},
                              {"features", {"1", "8", "45", "72"}},
                              {"layout", kLayouts},
                              {"grad_layout", kLayouts},
                              {"gradient", {"fused", "backward"}},
                              {"bias", {"fp32"}},
                              {"budget", kBudgets},
                              {"batch_chunk_size", {"", "100"}},
                              {"accumulate", kEither},
                              {"padding", {"", "300"}},
                              {"shift", {"", "2"}}},
                             is_valid));
}

// The classifier's gradient is larger than the workspace, so the first pass works in it.
TEST_F(LinearSweep, BorrowedGradient) {
  check_cases(covering_cases({{"rows", {"130"}},
                              {"classes", {"2400"}},
                              {"features", {"72"}},
                              {"gradient", {"fused"}},
                              {"bias", {"fp32"}},
                              {"budget", {"minimum"}},
                              {"grad_layout", {"contiguous", "offset"}},
                              {"padding", {"3000"}}},
                             is_valid));
}

TEST_F(LinearSweep, FewRowsAndSeveralPositions) {
  check_cases(covering_cases({{"rows", {"scalar", "0", "1", "2x3"}},
                              {"positions", {"", "1", "2x2"}},
                              {"classes", {"300"}},
                              {"features", {"300"}},
                              {"gradient", {"fused", "backward"}},
                              {"bias", {"fp32"}}},
                             is_valid));
}

TEST_F(LinearSweep, ManyRows) {
  check_cases(covering_cases({{"rows", {"9000"}},
                              {"classes", {"40"}},
                              {"features", {"8"}},
                              {"gradient", {"fused"}},
                              {"shift", {"", "1"}}},
                             is_valid));
}

// With few workers, so that each takes several tiles.
TEST_F(LinearSweep, Tilings) {
  std::vector<Settings> cases;
  for (const std::string_view tiling : names_of(codegen::Tiling{})) {
    const bool portable = tiling.starts_with("portable");
    if (!portable && !executor().device().profile().has_warpgroups()) continue;
    // The lowest tiles are only for the logits of few rows.
    const bool is_low = tiling.starts_with("turns64");
    Settings settings = {{"rows", is_low ? "100" : "330"},
                         {"classes", "1700"},
                         {"features", "264"},
                         {"gradient", cases.size() % 2 == 0 ? "fused" : "backward"},
                         {"dtype", cases.size() % 3 == 1 ? "fp16" : "bf16"},
                         {"config.workers", "3"}};
    for (const std::string gemm : {"config.logits.", "config.grad_input.", "config.grad_weight."}) {
      settings.insert({{gemm + "tiling", std::string(tiling)},
                       {gemm + "cluster", portable || cases.size() % 4 == 0 ? "1" : "2"},
                       {gemm + "band", "2"}});
      if (is_low) break;
    }
    cases.push_back(settings);
  }
  check_cases(cases);
}

TEST_F(LinearSweep, Stages) {
  std::vector<Settings> cases = {{{"dtype", "bf16"}},
                                 {{"dtype", "fp32"}, {"config.gemm", "portable"}},
                                 {{"dtype", "bf16"}, {"config.gemm", "portable"}}};
  for (Settings& settings : cases) {
    settings.insert({{"rows", "200"},
                     {"classes", "900"},
                     {"features", "264"},
                     {"gradient", "fused"},
                     {"config.workers", "2"},
                     {"config.logits.stages", "2"},
                     {"config.grad_input.stages", "2"},
                     {"config.grad_weight.stages", "2"}});
  }
  if (executor().device().profile().has_warpgroups()) cases[1]["config.grad_input.stages"] = "4";
  check_cases(cases);
}

TEST_F(LinearSweep, RandomShapesStridesAndOptions) {
  std::mt19937 random(11);
  std::vector<Settings> cases;
  while (cases.size() < 6 + sweep_size()) {
    Settings settings = {{"seed", std::to_string(cases.size())},
                         {"rows", fmt::format("{}x{}", 1 + random() % 3, 1 + random() % 60)},
                         {"classes", std::to_string(1 + random() % 1200)},
                         {"features", std::to_string(1 + random() % 100)}};
    add_random_settings({{"layout", kLayouts}, {"grad_layout", kLayouts}}, random, settings);
    add_random_settings(option_factors(), random, settings);
    if (is_valid(settings)) cases.push_back(settings);
  }
  check_cases(cases);
}

}  // namespace
}  // namespace kiln::test
