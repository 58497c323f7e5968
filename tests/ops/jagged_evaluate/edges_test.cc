// Values and structures at the edges, and bad ones.
#include <cmath>
#include <numeric>

#include "tests/segments/batch.h"

namespace kiln::test {
namespace {

using jagged::Normalizer;
using jagged::Reducer;
using JaggedEdges = JaggedTest;

constexpr DType kFloat = DType::kFloat32;
constexpr double kInf = INFINITY;

TEST_F(JaggedEdges, AMaximumHasTheRightIdentityAndTheFirstIndex) {
  const JaggedTensor& x = jagged(Structure::of({1, 2, 0, 4, 3}), kFloat, {},
                                 {{-kInf}, {1, 2}, {}, {1, NAN, kInf, NAN}, {5, 5, 5}});
  const DLTensor& out = dense(kFloat, {5});
  const DLTensor& indices = dense(DType::kInt64, {5});
  jagged::reduce(runtime,
                 {.input = x, .op = Reducer::kMax, .dims = {1}, .out = out, .indices = indices});
  expect_values(out, {-kInf, 2, -kInf, NAN, 5});
  expect_values(indices, {0, 1, -1, 1, 0});
}

// So many that a warp takes several in turn, with some of every other size among them.
TEST_F(JaggedEdges, ManyTinySegmentsAreEachServed) {
  for (const auto& [count, width] : {std::pair(34001, 32), std::pair(133003, 8)}) {
    Shape lengths(count);
    for (std::int64_t& length : lengths)
      length = std::max(0, static_cast<int>(generator() % 8) - 5);
    lengths[7] = 30, lengths[count / 2] = 700, lengths[count - 2] = 3000;
    const Structure structure = Structure::of(lengths, false, true);
    const Segments segments = random(structure, width);
    Values sums(std::int64_t{count} * width);
    Segments centred = segments;
    for (std::size_t b = 0; b < segments.size(); ++b) {
      for (std::size_t i = 0; i < segments[b].size(); ++i)
        sums[b * width + i % width] += segments[b][i];
      for (std::size_t i = 0; i < segments[b].size(); ++i)
        centred[b][i] -= sums[b * width + i % width];
    }
    // Rows that are not aligned take one lane for each element, so a crew is a warp, or a quarter.
    const JaggedTensor x(dense(kFloat, {structure.rows, width},
                               structure.pack(segments, width, NAN), Layout::kOffset),
                         integers(structure.offsets));
    const DLTensor& total = dense(kFloat, {count, width});
    jagged::reduce(runtime, {.input = x, .dims = {1}, .out = total});
    expect_values(total, sums);
    const JaggedTensor& out = like(x, kFloat, {width});
    jagged::evaluate(
        runtime,
        {.expression = "x - sum(x)", .inputs = {{"x", x}}, .dims = {1}, .outputs = {{"out", out}}});
    expect_values(out, structure.pack(centred, width, 0));
    const JaggedTensor& copy = like(x, kFloat, {width});
    jagged::copy(runtime, {.input = x, .out = copy});
    expect_values(copy, structure.pack(segments, width, 0));
  }
}

TEST_F(JaggedEdges, IntegersStayExactAcrossInt64) {
  const JaggedTensor& x = jagged(Structure::of({3}), DType::kInt64, {});
  const std::int64_t big = (std::int64_t{1} << 61) + 1;
  jagged::evaluate(
      runtime,
      {.expression = "big + position % 2", .inputs = {{"big", big}}, .outputs = {{"x", x}}});
  const DLTensor& most = dense(DType::kInt64, {});
  const DLTensor& index = dense(DType::kInt64, {});
  const DLTensor& padded = dense(DType::kInt64, {1, 4});
  jagged::reduce(runtime, {.input = x, .op = Reducer::kMax, .out = most, .indices = index});
  jagged::copy(runtime, {.input = x, .padding = big + 7, .out = padded});
  jagged::evaluate(runtime, {.expression = "padded - most",
                             .inputs = {{"padded", padded}, {"most", most}},
                             .outputs = {{"out", padded}}});
  expect_values(index, {1});
  expect_values(padded, {-1, 0, -1, 6});
}

TEST_F(JaggedEdges, SoftmaxTakesMasksAndLargeOffsets) {
  const Structure structure = Structure::of({3, 2, 2, 2});
  const JaggedTensor& x =
      jagged(structure, kFloat, {}, {{-kInf, 10, -kInf}, {1e8, 1e8}, {-kInf, -kInf}, {kInf, 0}});
  jagged::normalize(runtime, {.input = x, .dims = {1}, .out = x});
  expect_values(x, {0, 1, 0, 0.5, 0.5, NAN, NAN, NAN, NAN});
}

TEST_F(JaggedEdges, AVarianceSurvivesALargeMean) {
  Values values(3000, 1e4);
  for (std::size_t i = 0; i < values.size(); ++i) values[i] += i % 3;
  const DLTensor& out = dense(kFloat, {1});
  jagged::reduce(runtime, {.input = jagged(Structure::of({3000}), kFloat, {}, {values}),
                           .op = Reducer::kVar,
                           .dims = {1},
                           .correction = 0,
                           .out = out});
  expect_values(out, {2.0 / 3}, 1e-3);  // The mean itself is known to 2^-11.
}

TEST_F(JaggedEdges, NothingToCopyIsAllPadding) {
  const DLTensor& out = dense(kFloat, {2, 2});
  jagged::copy(runtime,
               {.input = jagged(Structure::of({0, 0}), kFloat, {}), .padding = -1, .out = out});
  expect_values(out, {-1, -1, -1, -1});
}

TEST_F(JaggedEdges, EmptyRegularAxesGiveTheIdentity) {
  const JaggedTensor& x = jagged(Structure::of({2, 1}), kFloat, {0, 2});
  const JaggedTensor& rows = like(x, kFloat, {2});
  jagged::reduce(runtime, {.input = x, .op = Reducer::kProd, .dims = {2}, .out = rows});
  expect_values(rows, Values(6, 1));
  jagged::reduce(runtime,
                 {.input = x, .op = Reducer::kProd, .dims = {1}, .out = dense(kFloat, {2, 0, 2})});
}

TEST_F(JaggedEdges, ANormMayHaveAWeightForEveryElement) {
  const DLTensor& x = dense(kFloat, {2}, {3, -3});
  const DLTensor& grad_weight = dense(kFloat, {2});
  jagged::normalize_backward(runtime, {.input = x,
                                       .op = Normalizer::kRmsNorm,
                                       .dims = {0},
                                       .grad_output = dense(kFloat, {2}, {1, 2}),
                                       .rstd = dense(kFloat, {}, {0.5}),
                                       .grad_weight = grad_weight});
  expect_values(grad_weight, {1.5, -3});
}

TEST_F(JaggedEdges, EqualStructuresBuiltTwiceAgreeAndUnequalOnesAreReported) {
  const JaggedTensor& a = jagged(Structure::of({2, 1}), kFloat, {}, {{5, 6}, {7}});
  const JaggedTensor& out = like(a, kFloat, {});
  const auto subtract = [&](const JaggedTensor& b) {
    jagged::evaluate(
        runtime,
        {.expression = "a - b", .inputs = {{"a", a}, {"b", b}}, .outputs = {{"out", out}}});
  };
  subtract(jagged(Structure::of({2, 1}), kFloat, {}, {{1, 1}, {2}}));
  expect_values(out, {4, 5, 5});
  subtract(jagged(Structure::of({2, 2}), kFloat, {}, {{0, 0}, {2, 3}}));
  expect_fault("segment 1 has the length 1");
  expect_values(out, {5, 6, NAN});
}

TEST_F(JaggedEdges, ABadSubscriptGivesNanUnlessItsBranchIsNotTaken) {
  const DLTensor& out = dense(kFloat, {4});
  const auto look_up = [&](std::int64_t limit) {
    jagged::evaluate(
        runtime,
        {.expression = "where(i < limit and table[i] > 0, 1, 0) + where(i >= limit, 0, table[i])",
         .inputs = {{"i", integers({1, -2, 2, 1LL << 40})},
                    {"table", dense(kFloat, {2}, {5, 6})},
                    {"limit", limit}},
         .outputs = {{"out", out}}});
  };
  look_up(2);
  runtime.check_faults(device_id());
  expect_values(out, {7, 6, 0, 0});
  look_up(3);
  expect_fault("a subscript is 2 in row 2");
  expect_values(out, {7, 6, NAN, 0});
}

TEST_F(JaggedEdges, ABadSegmentIsNamedAndSpoilsOnlyWhatDependsOnIt) {
  Structure structure{{0, 2, 4, 5}, {2, 3, 1}, 5, true};
  const JaggedTensor x(dense(kFloat, {5}, {1, 2, 3, 4, 5}), integers(structure.offsets),
                       integers(structure.lengths));
  jagged::validate(runtime, x);
  expect_fault("segment 1 has the length 3");
  const DLTensor& sums = dense(kFloat, {3});
  jagged::reduce(runtime, {.input = x, .dims = {1}, .out = sums});
  expect_fault("segment 1 has the length 3");
  expect_values(sums, {3, NAN, 5});
  const DLTensor& total = dense(kFloat, {}, {0});
  jagged::reduce(runtime, {.input = x, .out = total});
  expect_fault("segment 1");
  expect_values(total, {NAN});
  const JaggedTensor falling(x.values(), integers({0, 4, 3, 5}));
  jagged::validate(runtime, falling);
  expect_fault("segment 1 has the offset 3, but offsets must never fall");
}

// The guards around each tensor show a stray write, and on a GPU memcheck shows a stray read.
TEST_F(JaggedEdges, AnyOffsetsAtAllAreSafe) {
  // A small call takes its segments whole, and a large one in tiles.
  for (const std::int64_t rows : {1500, 20000}) {
    const Shape choices = {0,     1,         255,       256,
                           700,   rows,      rows + 1,  -1,
                           -4000, 1LL << 32, 1LL << 62, std::numeric_limits<std::int64_t>::min()};
    const DLTensor& values = dense(kFloat, {rows, 4}, random(rows * 4));
    const DLTensor& other = dense(kFloat, {rows, 4});
    for (int trial = 0; trial < 40; ++trial) {
      Shape offsets(5);
      Shape lengths(4);
      for (std::int64_t& offset : offsets)
        offset = choices[generator() % (trial % 2 == 0 ? 6 : choices.size())];
      for (std::int64_t& length : lengths) length = choices[generator() % choices.size()];
      if (std::ranges::is_sorted(offsets)) offsets[2] = -1;
      const JaggedTensor x(values, integers(offsets),
                           trial % 4 == 3 ? &integers(lengths) : nullptr);
      const JaggedTensor out = x.with_values(other);
      for (const jagged::Dims& dims : {jagged::Dims{1}, {2}, {0, 1}}) {
        jagged::normalize(runtime, {.input = x, .dims = dims, .out = out});
        expect_fault("segment");
      }
      jagged::copy(runtime, {.input = x, .out = dense(kFloat, {4, 300, 4})});
      expect_fault("segment");
    }
  }
}

TEST_F(JaggedEdges, OneKernelServesEveryLengthBatchSizeAndWidth) {
  for (const auto& [lengths, width] :
       std::vector<std::pair<Shape, int>>{{{1}, 4}, {{3000, 2}, 8}, {Shape(90, 1), 260}, {{}, 4}}) {
    const Structure structure = Structure::of(lengths);
    const JaggedTensor& x = jagged(structure, kFloat, {width}, random(structure, width));
    jagged::normalize(runtime, {.input = x, .dims = {1}, .out = x});
  }
  EXPECT_EQ(runtime.counters().hits, 3);
}

}  // namespace
}  // namespace kiln::test
