// The decode pass, and paged keys in both it and the forward pass.
#include <algorithm>
#include <cmath>

#include "tests/ops/jagged_attention/attention_case.h"
#include "tests/support/combinations.h"

namespace kiln::test {
namespace {

using codegen::Settings;
using Decode = JaggedTest;

// Decoding over long keys and short ones, a few queries at once, and a prefill that is too long for
// the decode pass.
void check_mixed_batch(const Settings& settings, Runtime& runtime) {
  const auto given = codegen::with_settings(AttentionCase{}, settings);
  const Shape queries = {1, 1, 0, 20, 3, 1, 13};
  const Shape keys = {on_gpu() ? 3001 : 1200, 17, 5, on_gpu() ? 410 : 150, 290, 0, 40};
  AttentionCall(given, Structure::of(queries, given.holes, /*margins=*/given.holes),
                Structure::of(keys, given.holes))
      .check(runtime);
}

TEST_F(Decode, MatchesTheReference) {
  const Factors factors = {{"dtype", {"bf16", "fp16", "fp32"}},
                           {"head_size", {"24", "64", "80", "128", "256"}},
                           {"value_size", {"", "40"}},
                           {"kv_heads", {"1", "2"}},
                           {"group", {"1", "4", "7", "18"}},
                           {"layout", {"contiguous", "transposed", "padded", "gapped"}},
                           {"holes", {"false", "true"}},
                           {"is_causal", {"false", "true"}},
                           {"align_bottom_right", {"true"}},
                           {"window_left", {"", "270"}},
                           {"mods", {"", "alibi", "softcap", "relative"}},
                           {"sinks", {"false", "true"}},
                           {"page_size", {"", "16", "256"}},
                           {"config.decode.pieces", {"", "3"}}};
  // The reference's time goes with the heads' total size.
  const auto is_quick = [](const Settings& settings) {
    const auto given = codegen::with_settings(AttentionCase{}, split_config(settings).first);
    return given.group * given.head_size <= 18 * 64;
  };
  check_each(covering_cases(factors, is_quick, cover_of_long_sweep()), check_mixed_batch);
}

// ALiBi puts all the scores of the last query far below its sink.
TEST_F(Decode, ASinkFarAboveTheScoresKeepsItsPrecision) {
  const std::vector<Settings> cases = {{{"dtype", "fp32"},
                                        {"mods", "alibi"},
                                        {"sinks", "true"},
                                        {"group", "4"},
                                        {"is_causal", "true"},
                                        {"align_bottom_right", "true"},
                                        {"window_left", "270"}}};
  check_each(cases, [](const Settings& settings, Runtime& runtime) {
    AttentionCall(codegen::with_settings(AttentionCase{}, settings), Structure::of({1, 20}, false),
                  Structure::of({3001, 3001}, false))
        .check(runtime);
  });
}

TEST_F(Decode, PagesServeEveryOptionOfTheForwardPass) {
  const std::vector<Settings> cases = {
      {{"page_size", "32"},
       {"mods", "prefix"},
       {"window_left", "37"},
       {"align_bottom_right", "true"}},
      {{"page_size", "16"}, {"silu", "true"}, {"dropout_p", "0.3"}, {"head_size", "128"}},
      {{"page_size", "64"}, {"config.forward.warpgroups", "false"}, {"scale", "-0.1"}}};
  check_each(cases, check_mixed_batch);
}

TEST_F(Decode, TakesAnyWorkspace) {
  const Structure queries = Structure::of({1, 2});
  const Structure keys = Structure::of({1500, 600});
  const AttentionCase given = {.group = 2, .page_size = 16};
  const std::size_t preferred =
      jagged::workspace_bytes(runtime, AttentionCall(given, queries, keys).arguments(), false);
  for (const std::size_t bytes :
       {preferred, preferred / 16 * 4, std::size_t{1024}, std::size_t{64}}) {
    const GuardedTensor workspace(DType::kFloat32, {static_cast<std::int64_t>(bytes / 4)});
    void* const start = static_cast<char*>(workspace.view().data) + workspace.view().byte_offset;
    AttentionCall(given, queries, keys)
        .check(runtime, {.workspace = start, .workspace_bytes = bytes});
  }
}

TEST_F(Decode, SchedulesMoreSegmentsThanABlockHasThreads) {
  Shape queries(700);
  Shape keys(700);
  for (const int segment : {0, 511, 512, 699}) {
    queries[segment] = 1;
    keys[segment] = 260;
  }
  AttentionCall({}, Structure::of(queries), Structure::of(keys)).check(runtime);
}

// Segments 0 and 1 are decoded, whole and in pieces, and 2 is a prefill.
TEST_F(Decode, ABadPageOrLengthIsAFaultOfItsSegmentAlone) {
  const Structure queries = Structure::of({1, 1, 20});
  const AttentionCall call({.group = 2, .page_size = 16}, queries, Structure::of({40, 300, 50}));
  const Pages pages = call.pages();
  const std::int64_t width = pages.table().view().shape[1];
  const auto expect_nan_in = [&](int segment, const jagged::AttentionArgs& args, const char* text) {
    jagged::attention(runtime, args);
    expect_fault(text);
    const Values out = call.out.actual();
    for (std::size_t i = 0; i < out.size(); ++i)
      ASSERT_EQ(std::isnan(out[i]), std::min<int>(i / 128, 2) == segment) << i;
  };
  for (int segment = 0; segment < 3; ++segment) {
    SCOPED_TRACE(segment);
    jagged::AttentionArgs args = pages.in_place_of_keys(call.arguments());
    Values table = pages.table().values();
    table[segment * width + 2] = segment == 0 ? -1 : 0x1p32 + 1;
    const GuardedTensor bad_table(DType::kInt64, {3, width}, table);
    args.page_table = bad_table;
    expect_nan_in(segment, args, "has the page");

    args = pages.in_place_of_keys(call.arguments());
    Values lengths = {40, 300, 50};
    lengths[segment] = segment == 0 ? -1 : 16.0 * static_cast<double>(width) + 1;
    const GuardedTensor bad_lengths(DType::kInt32, {3}, lengths);
    args.kv_lengths = bad_lengths;
    expect_nan_in(segment, args, "has the length");
  }
}

TEST_F(Decode, QueriesFromBadOffsetsOnAreNaN) {
  Structure structure = Structure::of({1, 1, 1, 1});
  const AttentionCall call({}, structure, Structure::of({9, 9, 9, 9}));
  structure.offsets = {0, 1, 0, 2, 4};
  const Placed bad(structure);
  jagged::AttentionArgs args = call.arguments();
  for (JaggedRef* each : {&args.query, &args.out, &args.lse, &args.statistics})
    *each = bad.over(*each->get().values);
  jagged::attention(runtime, args);
  expect_fault("segment 1");
  const Values out = call.out.actual();
  for (std::size_t i = 0; i < out.size(); ++i) ASSERT_EQ(std::isnan(out[i]), i >= 64) << i;
}

}  // namespace
}  // namespace kiln::test
