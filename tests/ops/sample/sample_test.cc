#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "tests/ops/sample/sample_case.h"

namespace kiln::test {
namespace {

using codegen::Settings;
using Sample = KernelTest;
using testing::HasSubstr;

SampleCase case_of(const Settings& settings) {
  return codegen::with_settings(SampleCase{}, settings);
}

void check_case(const Settings& settings, Runtime& runtime) {
  SampleCall(case_of(settings)).check(runtime);
}

Values tokens_of(Runtime& runtime, LinearSampleArgs args, const Call& call = {}) {
  const GuardedTensor token(DType::kInt64, {args.input.get()->shape[0]});
  args.token = token;
  SampleCall::draw(runtime, args, call);
  return token.values();
}

// `count` slices along the first axis, or else along the last.
class Slice {
 public:
  Slice(const DLTensor& whole, bool of_rows, std::int64_t first, std::int64_t count)
      : shape_(whole.shape, whole.shape + whole.ndim), view_(whole) {
    const int axis = of_rows ? 0 : whole.ndim - 1;
    shape_[axis] = count;
    view_.shape = shape_.data();
    view_.byte_offset += first * whole.strides[axis] * whole.dtype.bits / 8;
  }

  operator TensorRef() const { return view_; }

 private:
  Shape shape_;
  DLTensor view_;
};

TEST_F(Sample, MatchesTheReference) {
  const Factors factors = {{"rows", {"1", "9", "40"}},
                           {"classes", {"1", "130", "1001", "4500"}},
                           {"features", {"", "8", "100"}},
                           {"dtype", {"bf16", "fp16", "fp32"}},
                           {"layout", {"contiguous", "offset"}},
                           {"bias", {"false", "true"}},
                           {"softcap", {"", "6"}},
                           {"penalties", {"false", "true"}},
                           {"allowed", {"false", "true"}},
                           {"top_count", {"", "5", "256"}},
                           {"varies", {"false", "true"}},
                           {"config.draw_threads", {"", "128"}}};
  check_each(covering_cases(
                 factors, [](const Settings&) { return true; }, cover_of_long_sweep()),
             check_case);
}

// In bf16 a wide row has many ties, which every kind of truncation must cut by class.
TEST_F(Sample, TruncatesWideRowsExactly) {
  const char* classes = on_gpu() ? "300001" : "20000";
  const std::vector<Settings> cases = {
      {{"classes", classes}, {"rows", "24"}, {"varies", "true"}, {"top_count", "20"}},
      {{"classes", classes}, {"top_k", "3000"}, {"top_p", "0.5"}, {"temperature", "4"}}};
  check_each(cases, check_case);
}

TEST_F(Sample, FrequenciesFollowTheDistribution) {
  std::vector<Settings> cases = {{},
                                 {{"temperature", "0.6"}, {"features", "16"}, {"bias", "true"}},
                                 {{"temperature", "3"}},
                                 {{"top_k", "12"}},
                                 {{"top_k", "280"}, {"temperature", "9"}},
                                 {{"top_p", "0.8"}},
                                 {{"min_p", "0.05"}},
                                 {{"allowed", "true"}},
                                 {{"penalties", "true"}},
                                 {{"top_k", "40"}, {"top_p", "0.9"}, {"min_p", "0.02"}}};
  if (on_gpu()) cases.push_back({{"classes", "150000"}, {"features", "8"}});
  for (Settings& each : cases) {
    each.insert({{"rows", on_gpu() ? "50000" : "1500"},
                 {"repeats", "true"},
                 {"config.draw_threads", "128"}});
  }
  check_each(cases, [](const Settings& settings, Runtime& runtime) {
    SampleCall call(case_of(settings));
    // The seeds are consecutive in one run, and the offsets in the other.
    for (int run = 0; run < 2; ++run, std::swap(call.args.row_seed, call.args.row_seed_offset)) {
      call.args.seed_offset = 0;
      Values counts(call.classes);
      for (const double token : tokens_of(runtime, call.args)) ++counts.at(std::lround(token));
      const Values& chances = call.expected.front().chances;
      for (int i = 0; i < call.classes; ++i) ASSERT_TRUE(chances[i] > 0 || counts[i] == 0) << i;
      EXPECT_LT(std::abs(reference::chi_squared_excess(counts, chances)), 4);
    }
  });
}

TEST_F(Sample, ATokenDependsOnNeitherItsBatchNorThePlan) {
  SampleCall call({.rows = 150, .classes = 700, .features = 200, .top_k = 30, .top_p = 0.9F});
  Runtime runtime = make_runtime();
  const Values expected = tokens_of(runtime, call.args);
  LinearSampleArgs few = call.args;
  const Slice input(*few.input.get(), /*of_rows=*/true, 140, 3);
  const Slice seeds(*few.row_seed.get(), /*of_rows=*/true, 140, 3);
  few.input = input;
  few.row_seed = seeds;
  EXPECT_TRUE(all_equal(tokens_of(runtime, few), std::span(expected).subspan(140, 3)));

  few = call.args;
  few.token = call.output(DType::kInt64, {call.rows});
  const std::size_t least = workspace_bytes(runtime, few).minimum;
  EXPECT_TRUE(all_equal(tokens_of(runtime, few, {.workspace_bytes = 20 * least}), expected));
  if (!executor().device().profile().has_warpgroups()) return;
  Runtime wide = make_runtime({{"tiling", "128x256"}, {"draw_threads", "1024"}});
  EXPECT_TRUE(all_equal(tokens_of(wide, call.args), expected));
}

TEST_F(Sample, ShardsAgreeWithTheWhole) {
  constexpr int kEdge = 416;
  Runtime runtime = make_runtime();
  SampleCall call({.rows = 30, .classes = 1000, .penalties = true, .allowed = true});
  const Values expected = tokens_of(runtime, call.args);
  Values tokens(call.rows);
  Values best(call.rows, -HUGE_VAL);
  for (const auto& [first, count] : {std::pair(0, kEdge), {kEdge, call.classes - kEdge}}) {
    LinearSampleArgs args = call.args;
    const Slice logits(*args.input.get(), /*of_rows=*/false, first, count);
    const GuardedTensor score(DType::kFloat32, {call.rows});
    args.input = logits;
    args.class_start = first;
    args.score = score;
    const Values own = tokens_of(runtime, args);
    const Values scores = score.values();
    for (int row = 0; row < call.rows; ++row) {
      if (scores[row] > best[row])
        std::tie(best[row], tokens[row]) = std::tie(scores[row], own[row]);
    }
  }
  runtime.check_faults(device_id());
  EXPECT_TRUE(all_equal(tokens, expected));
}

TEST_F(Sample, ABatchInvariantLogProbHasTheBitsOfTheLoss) {
  Runtime runtime = make_runtime();
  for (const int features : {0, 72}) {
    SampleCall call({.classes = 3000, .features = features, .temperature = 0.7F, .top_k = 50});
    const GuardedTensor& token = call.output(DType::kInt64, {call.rows});
    const GuardedTensor log_prob(DType::kFloat32, {call.rows});
    const GuardedTensor loss(DType::kFloat32, {call.rows});
    call.args.batch_invariant = true;
    call.args.token = token;
    call.args.log_prob = log_prob;
    SampleCall::draw(runtime, call.args);
    if (features == 0) {
      runtime.cross_entropy({.logits = call.args.input,
                             .target = token,
                             .reduction = Reduction::kNone,
                             .temperature = call.temperature,
                             .batch_invariant = true,
                             .loss = loss});
    } else {
      runtime.linear_cross_entropy({.input = call.args.input,
                                    .linear_weight = call.args.linear_weight,
                                    .target = token,
                                    .reduction = Reduction::kNone,
                                    .temperature = call.temperature,
                                    .batch_invariant = true,
                                    .loss = loss});
    }
    Values negated = loss.values();
    for (double& each : negated) each = -each;
    EXPECT_TRUE(all_equal(log_prob.values(), negated));
  }
}

TEST_F(Sample, BadDataIsAFaultOfItsRowAlone) {
  Runtime runtime = make_runtime();
  SampleCall call({.rows = 2, .classes = 2, .dtype = DType::kFloat32, .top_k = 1});
  const auto floats = [&](double second) -> const GuardedTensor& {
    return call.tensor(DType::kFloat32, {2}, {1, second});
  };
  const auto expect_fault = [&](const char* message, auto spoil) {
    LinearSampleArgs args = call.args;
    const GuardedTensor log_prob(DType::kFloat32, {2});
    args.log_prob = log_prob;
    spoil(args);
    EXPECT_THAT(tokens_of(runtime, args), testing::ElementsAre(testing::Ge(0), -1));
    EXPECT_THAT(log_prob.values(), testing::ElementsAre(testing::Le(0), testing::IsNan()));
    EXPECT_THAT([&] { runtime.check_faults(device_id()); },
                testing::ThrowsMessage<Error>(HasSubstr(message)));
  };
  expect_fault("temperature is -1 in row 1", [&](auto& args) { args.temperature = floats(-1); });
  expect_fault("is 1.5 in row 1", [&](auto& args) { args.top_p = floats(1.5); });
  expect_fault("is nan in row 1", [&](auto& args) { args.min_p = floats(NAN); });
  expect_fault("is 2 in row 1", [&](auto& args) {
    args.penalty_classes = call.tensor(DType::kInt64, {2, 1}, {-1, 2});
    args.penalty_addends = call.tensor(DType::kFloat32, {2, 1}, {0, 0});
  });
  expect_fault("row 1 has no class",
               [&](auto& args) { args.allowed = call.tensor(DType::kInt32, {2, 1}, {3, 4}); });
  for (const double logit : {HUGE_VAL, double{NAN}}) {
    expect_fault("row 1 has no class", [&](auto& args) {
      args.input = call.tensor(DType::kFloat32, {2, 2}, {0, -HUGE_VAL, 0, logit});
    });
  }
}

}  // namespace
}  // namespace kiln::test
