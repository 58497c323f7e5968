#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "tests/ops/jagged_attention/attention_case.h"
#include "tests/support/combinations.h"

namespace kiln::test {
namespace {

using codegen::Settings;
using JaggedAttention = JaggedTest;

constexpr std::array kPasses = {"forward", "queries", "keys", "values", "fused"};

// A GPU has time for more steps than a ring has stages.
void check_case(const Settings& settings, Runtime& runtime) {
  const auto given = codegen::with_settings(AttentionCase{}, settings);
  const Shape lengths = {3, 0, on_gpu() ? 530 : 140, 1, 64, on_gpu() ? 128 : 0};
  const Shape others = {0, 2, 70, on_gpu() ? 300 : 130, 64, 1};
  AttentionCall(given, Structure::of(lengths, given.holes, /*margins=*/true),
                Structure::of(given.cross ? others : lengths, given.holes))
      .check(runtime);
}

// Sets a field in the configuration of every pass.
Settings with_all(const std::string& field, const std::string& value, Settings settings) {
  for (const char* pass : kPasses) settings[fmt::format("config.{}.{}", pass, field)] = value;
  return settings;
}

TEST_F(JaggedAttention, MatchesTheReference) {
  std::vector<Settings> cases = {
      {{"is_causal", "true"}, {"group", "2"}, {"holes", "true"}, {"config.workers", "2"}},
      {{"cross", "true"},
       {"align_bottom_right", "true"},
       {"window_left", "20"},
       {"window_right", "3"}},
      {{"dtype", "fp16"},
       {"head_size", "136"},
       {"silu", "true"},
       {"dropout_p", "0.3"},
       {"is_causal", "true"}},
      {{"head_size", "21"},
       {"value_size", "5"},
       {"layout", "gapped"},
       {"mods", "blocks"},
       {"kv_heads", "2"}},
      {{"dtype", "fp32"},
       {"head_size", "8"},
       {"cross", "true"},
       {"dropout_p", "0.5"},
       {"mods", "softcap"}},
      {{"mods", "relative"}, {"is_causal", "true"}},
      {{"sinks", "true"}, {"cross", "true"}, {"holes", "true"}, {"group", "2"}, {"scale", "-0.1"}},
      {{"head_size", "72"}, {"is_causal", "true"}, {"scale", "0"}}};
  check_each(cases, check_case);
}

// Several tiles of keys add to each tile of queries, and the window decides which is the first.
TEST_F(JaggedAttention, TheFusedPassMatchesTheReference) {
  std::vector<Settings> cases = {
      {{"is_causal", "true"}, {"group", "2"}, {"holes", "true"}},
      {{"cross", "true"}, {"nondeterministic", "true"}, {"config.fused.term_stages", "1"}},
      {{"head_size", "96"},
       {"cross", "true"},
       {"align_bottom_right", "true"},
       {"window_left", "20"}},
      {{"head_size", "128"}, {"mods", "softcap"}, {"dropout_p", "0.2"}, {"window_right", "9"}}};
  for (Settings& each : cases) each["config.fuses_from"] = "0";
  check_each(cases, check_case);
}

// The bits of dQ depend on the route, and on nothing else.
TEST_F(JaggedAttention, TheFusedPassRepeatsOnAnyNumberOfBlocks) {
  const Structure structure = Structure::of({on_gpu() ? 1700 : 400, 130});
  const AttentionCase given = {.group = 3, .is_causal = true};
  const auto gradients_with = [&](const Settings& config) {
    const AttentionCall call(given, structure, structure);
    Runtime configured = make_runtime(config);
    jagged::attention(configured, call.arguments());
    jagged::attention_backward(configured, call.arguments());
    return std::array{call.grad_query.actual(), call.grad_key.actual(), call.grad_value.actual()};
  };
  const auto expected = gradients_with({{"fuses_from", "0"}, {"workers", "1"}});
  for (const char* workers : {"3", "0"}) {
    const auto actual = gradients_with({{"fuses_from", "0"}, {"workers", workers}});
    for (std::size_t i = 0; i < actual.size(); ++i) EXPECT_TRUE(all_equal(actual[i], expected[i]));
  }
}

TEST_F(JaggedAttention, ABackwardCallTakesAnyWorkspaceFromAFloatForEachQuery) {
  constexpr int kRows = 800;
  const Structure structure = Structure::of({kRows});
  const AttentionCase given = {.group = 2, .window_left = kRows, .window_right = 0};
  const std::size_t preferred = jagged::workspace_bytes(
      runtime, AttentionCall(given, structure, structure).arguments(), /*backward=*/true);
  EXPECT_GT(preferred, std::size_t{kRows} * 2 * 64 * sizeof(float));
  for (const std::size_t bytes : {preferred, preferred - 4, 32 + kRows * 2 * sizeof(float)}) {
    const GuardedTensor workspace(DType::kFloat32, {static_cast<std::int64_t>(bytes / 4)});
    void* const start = static_cast<char*>(workspace.view().data) + workspace.view().byte_offset;
    AttentionCall(given, structure, structure)
        .check(runtime, {.workspace = start, .workspace_bytes = bytes});
  }
}

// An offset folded into an FMA would be rounded by far more than 1.
TEST_F(JaggedAttention, HugeScoresGiveOneHotWeights) {
  const std::vector<Settings> cases = {
      {{"dtype", "fp16"}, {"scale", "1e12"}, {"config.fuses_from", "0"}},
      {{"scale", "1e12"}, {"mods", "alibi"}}};
  check_each(cases, [](const Settings& settings, Runtime& runtime) {
    const Structure structure = Structure::of({200});
    const AttentionCall call(codegen::with_settings(AttentionCase{}, settings), structure,
                             structure);
    jagged::AttentionArgs args = call.arguments();
    args.output_scale = 1;
    jagged::attention(runtime, args);
    jagged::attention_backward(runtime, args);
    // Each output is a row of the values, and each row of its gradient reaches dV once.
    const Values values = call.value().actual();
    const Values out = call.out.actual();
    for (auto row = out.begin(); row != out.end(); row += 64)
      ASSERT_NE(std::search(values.begin(), values.end(), row, row + 64), values.end());
    const Values grad_value = call.grad_value.actual();
    const Values upstream = call.grad_output().actual();
    EXPECT_NEAR(std::reduce(grad_value.begin(), grad_value.end()),
                std::reduce(upstream.begin(), upstream.end()), 0.5);
  });
}

TEST_F(JaggedAttention, Options) {
  const Factors factors = {{"dtype", {"bf16", "fp16", "fp32"}},
                           {"head_size", {"1", "40", "64", "80", "96", "128", "192", "256"}},
                           {"value_size", {"", "24", "256"}},
                           {"kv_heads", {"1", "2"}},
                           {"group", {"1", "3"}},
                           {"layout", {"contiguous", "transposed", "padded", "gapped"}},
                           {"holes", {"false", "true"}},
                           {"cross", {"false", "true"}},
                           {"is_causal", {"false", "true"}},
                           {"align_bottom_right", {"false", "true"}},
                           {"window_left", {"", "150"}},
                           {"window_right", {"", "7"}},
                           {"silu", {"false", "true"}},
                           {"dropout_p", {"", "0.25"}},
                           {"mods", {"", "alibi", "softcap", "relative", "prefix", "blocks"}},
                           {"sinks", {"false", "true"}},
                           {"nondeterministic", {"false", "true"}},
                           {"config.fuses_from", {"", "0"}},
                           {"config.workers", {"", "2"}}};
  // ALiBi leaves weights too small to show whether they are kept.
  const auto is_telling = [](const Settings& settings) {
    const auto given = codegen::with_settings(AttentionCase{}, split_config(settings).first);
    return (!given.dropout_p || given.mods != "alibi") && !(given.sinks && given.silu);
  };
  check_each(covering_cases(factors, is_telling, cover_of_long_sweep()), check_case);
}

TEST_F(JaggedAttention, EveryTilingGivesTheSame) {
  const Settings causal = {{"is_causal", "true"}, {"group", "2"}, {"config.workers", "3"}};
  const Settings portable = with_all("warpgroups", "false", causal);
  std::vector<Settings> cases = {
      portable, with_all("slab_rows", "32", with_all("step_rows", "32", portable))};
  cases[0]["head_size"] = "80";
  if (executor().device().profile().has_warpgroups()) {
    for (const char* stages : {"1", "2"}) {
      cases.push_back(with_all("stages", stages, with_all("job_stages", stages, causal)));
      cases.back()["config.fused.stages"] = "2";
      cases.back()["config.fused.term_stages"] = "1";
      cases.back()["config.fuses_from"] = stages[0] == '1' ? "1000" : "0";
    }
    cases.push_back(with_all("step_rows", "80", causal));
    cases.back().merge(Settings{{"config.queries.tile_rows", "192"}});
    cases.back()["config.forward.step_rows"] = "96";
    cases.back()["config.fused.step_rows"] = "128";
  }
  if (on_gpu()) {
    for (const char* head_size : {"64", "128"}) {
      for (const char* mods : {"", "alibi", "softcap", "prefix"})
        cases.push_back({{"is_causal", mods[0] == 'p' ? "false" : "true"},
                         {"kv_heads", "2"},
                         {"head_size", head_size},
                         {"mods", mods}});
    }
  }
  check_each(cases, check_case);
}

TEST_F(JaggedAttention, TakesAnyNumberOfSegments) {
  Shape many(70);
  for (std::size_t i = 0; i < many.size(); ++i) many[i] = i % 9 == 0 ? 5 : 0;
  for (const auto& [queries, keys] : std::vector<std::pair<Shape, Shape>>{
           {{}, {}}, {{0, 0}, {0, 0}}, {{0, 0}, {2, 3}}, {{2, 3}, {0, 0}}, {many, many}}) {
    SCOPED_TRACE(testing::PrintToString(queries) + testing::PrintToString(keys));
    AttentionCall({}, Structure::of(queries), Structure::of(keys)).check(runtime);
  }
}

TEST_F(JaggedAttention, DropoutKeepsItsShareWithNoPattern) {
  constexpr int kRows = 128;
  const Structure structure = Structure::of({kRows});
  const AttentionCall call(
      {.dtype = DType::kFloat16, .head_size = 136, .group = 2, .silu = true, .dropout_p = 0.25F},
      structure, structure);
  const std::vector<bool> kept = call.find_kept(runtime);
  // Alone, and together with the next key's, head's and query's. The limit is 4 deviations.
  for (const std::size_t distance : {0, 1, kRows, 2 * kRows}) {
    double both = 0;
    for (std::size_t i = 0; i < kept.size(); ++i)
      both += kept[i] && kept[(i + distance) % kept.size()] ? 1 : 0;
    EXPECT_NEAR(both / kept.size(), distance == 0 ? 0.75 : 0.75 * 0.75, 0.015) << distance;
  }
}

TEST_F(JaggedAttention, GradientsAreTheSameAloneAndOnAnyNumberOfBlocks) {
  const Structure structure = Structure::of({200, 30});
  const AttentionCase given = {.group = 2, .is_causal = true};
  AttentionCall whole(given, structure, structure);
  whole.check(runtime);
  const AttentionCall parts(given, structure, structure);
  Runtime serial = make_runtime({{"workers", "1"}});
  const jagged::AttentionArgs all = parts.arguments();
  jagged::attention(serial, all);
  for (const auto gradient : {&jagged::AttentionArgs::grad_query, &jagged::AttentionArgs::grad_key,
                              &jagged::AttentionArgs::grad_value}) {
    jagged::AttentionArgs args = all;
    args.grad_query = args.grad_key = args.grad_value = {};
    args.*gradient = all.*gradient;
    jagged::attention_backward(serial, args);
  }
  for (const auto result : {&AttentionCall::out, &AttentionCall::grad_query,
                            &AttentionCall::grad_key, &AttentionCall::grad_value})
    EXPECT_TRUE(all_equal((parts.*result).actual(), (whole.*result).actual()));
}

TEST_F(JaggedAttention, ABadSegmentOfKeysIsAFaultAndItsQueriesGetNaN) {
  Structure structure = Structure::of({2, 3}, /*holes=*/true);
  const AttentionCall call({}, structure, structure);
  structure.lengths[1] = -1;
  const Placed bad(structure);
  jagged::AttentionArgs args = call.arguments();
  args.key = bad.over(*args.key.get().values);
  args.value = bad.over(*args.value.get().values);
  jagged::attention(runtime, args);
  expect_fault("segment 1");
  const Values out = call.out.actual();
  for (std::size_t i = 0; i < out.size(); ++i) ASSERT_EQ(std::isnan(out[i]), i >= 4 * 64) << i;
}

TEST_F(JaggedAttention, TheFusedPassGivesNaNFromBadOffsetsOn) {
  Structure structure = Structure::of({140, 70, 140});
  const AttentionCall call({.group = 2}, structure, structure);
  structure.offsets[2] = 5;
  const Placed bad(structure);
  Runtime fusing = make_runtime({{"fuses_from", "0"}});
  jagged::AttentionArgs args = call.arguments();
  for (JaggedRef* each : {&args.key, &args.value, &args.grad_key, &args.grad_value})
    *each = bad.over(*each->get().values);
  jagged::attention(fusing, args);
  jagged::attention_backward(fusing, args);
  EXPECT_THROW(fusing.check_faults(device_id()), Error);
  const Values grad_query = call.grad_query.actual();
  for (std::size_t i = 0; i < grad_query.size(); ++i)
    ASSERT_EQ(std::isnan(grad_query[i]), i >= 140 * 2 * 64) << i;
}

TEST_F(JaggedAttention, QueriesAfterBadOffsetsAddNothingToEarlierOnes) {
  Structure structure = Structure::of({140, 0, 140});
  AttentionCall call({}, structure, Structure::of({130, 5, 130}));
  Runtime fusing = make_runtime({{"fuses_from", "0"}});
  call.check(fusing);
  const Values expected = call.grad_query.actual();
  structure.offsets = {0, 140, 0, 140};
  const Placed bad(structure);
  jagged::AttentionArgs args = call.arguments();
  for (JaggedRef* each : {&args.query, &args.out, &args.lse, &args.statistics, &args.grad_output,
                          &args.grad_lse, &args.grad_query})
    *each = bad.over(*each->get().values);
  jagged::attention_backward(fusing, args);
  EXPECT_THROW(fusing.check_faults(device_id()), Error);
  const Values actual = call.grad_query.actual();
  for (std::size_t i = 0; i < actual.size(); ++i)
    ASSERT_TRUE(i < 140 * 64 ? actual[i] == expected[i] : std::isnan(actual[i])) << i;
}

TEST_F(JaggedAttention, AHeadThatAMaskHidesHasNoWeights) {
  const Structure structure = Structure::of({8});
  const AttentionCall call({.kv_heads = 2}, structure, structure);
  jagged::AttentionArgs args = call.arguments();
  args.mask_mod = "head == 0";
  // The mask's 0 must come before the two factors, whose product is infinite.
  args.score_mod = "score + float(kv_idx > q_idx) * low * high";
  args.captures = {{"low", -1e30}, {"high", 1e30}};
  jagged::attention(runtime, args);
  const Values lse = call.lse.actual();
  for (std::size_t i = 0; i < lse.size(); ++i)
    EXPECT_TRUE(i % 2 == 0 ? std::isfinite(lse[i]) : lse[i] == -INFINITY) << i;
}

TEST_F(JaggedAttention, ASubscriptOutOfRangeIsAFaultOnlyWhereItsScoreIsVisible) {
  const Structure structure = Structure::of({2, 20});
  const AttentionCall call(
      {.dtype = DType::kFloat32, .head_size = 8, .is_causal = true, .mods = "relative"}, structure,
      structure);
  jagged::AttentionArgs args = call.arguments();
  args.score_mod = "score + table[head, q_idx - kv_idx]";
  args.window_left = kTableWidth - 1;
  jagged::attention(runtime, args);
  runtime.check_faults(device_id());
  args.window_left = kTableWidth;
  jagged::attention(runtime, args);
  expect_fault("subscript is 9");
}

// A weight of 0 times NaN would be NaN.
TEST_F(JaggedAttention, BlocksThatAMaskHidesAreNeverRead) {
  constexpr std::int64_t kHalf = 256;
  const Placed rows(Structure::of({2 * kHalf}));
  Values values(2 * kHalf * 8, NAN);
  std::fill_n(values.begin(), kHalf * 8, 3);
  const DLTensor& zeros = dense(DType::kBFloat16, {2 * kHalf, 8}, Values(values.size()));
  const DLTensor& out = dense(DType::kBFloat16, {2 * kHalf, 8});
  Shape documents(2 * kHalf, 1);
  std::fill_n(documents.begin(), kHalf, 0);
  jagged::attention(runtime, {.query = rows.over(zeros),
                              .key = rows.over(zeros),
                              .value = rows.over(dense(DType::kBFloat16, {2 * kHalf, 8}, values)),
                              .mask_mod = "document[q_idx] == document[kv_idx]",
                              .captures = {{"document", integers(documents)}},
                              .out = rows.over(out)});
  expect_values(out, values);
}

}  // namespace
}  // namespace kiln::test
