// The recipes of docs/jagged-operations.md, each against the dense operation on every segment.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "tests/segments/batch.h"

namespace kiln::test {
namespace {

constexpr DType kFloat = DType::kFloat32;

struct Variant {
  std::int64_t width;
  bool holes;
  DType offsets;
};

class JaggedMovement : public JaggedTest, public testing::WithParamInterface<Variant> {
 protected:
  void SetUp() override {
    JaggedTest::SetUp();
    if (IsSkipped()) return;
    segments = random(structure, width);
    input = &jagged(structure, DType::kBFloat16, {width}, segments, GetParam().offsets);
  }

  // A packed output, whose offsets Kiln makes from lengths that `expression` gives.
  const JaggedTensor& packed_for(const Shape& lengths, const char* expression,
                                 const std::vector<jagged::Operand>& inputs) {
    const DLTensor& found = dense(DType::kInt64, {std::ssize(lengths)});
    jagged::evaluate(
        runtime,
        {.expression = expression,
         .inputs = inputs,
         .dims = inputs[0].get().tensor.offsets != nullptr ? jagged::Dims{1, 2} : jagged::Dims{},
         .outputs = {{"lengths", found}}});
    const DLTensor& offsets = dense(GetParam().offsets, {std::ssize(lengths) + 1});
    jagged::offsets(runtime, {.lengths = found, .offsets = offsets});
    const Structure expected = Structure::of(lengths);
    expect_values(offsets, {expected.offsets.begin(), expected.offsets.end()});
    return outputs.emplace_back(dense(kFloat, {expected.rows, width}), offsets);
  }

  static Values joined(const Segments& parts) {
    Values all;
    for (const Values& part : parts) all.insert(all.end(), part.begin(), part.end());
    return all;
  }

  const std::int64_t width = GetParam().width;
  const Structure structure = Structure::of({3, 0, 700, 1, 40}, GetParam().holes, GetParam().holes);
  const std::int64_t batch = structure.count();
  Segments segments;
  const JaggedTensor* input = nullptr;
  std::list<JaggedTensor> outputs;
};

TEST_P(JaggedMovement, BroadcastsEveryKindOfOperandAndSumsTheirGradients) {
  const Values each_segment = random(batch * width);
  const Values each_position = random(701 * width);
  const Values each_column = random(width);
  const Segments each_row = random(structure, 1);
  const JaggedTensor& out = like(*input, kFloat, {width});
  const DLTensor& scale = dense(DType::kFloat16, {batch, 1, width}, each_segment);
  jagged::evaluate(runtime, {.expression = "x * scale + table - bias * row + half * batch",
                             .inputs = {{"x", *input},
                                        {"scale", scale},
                                        {"table", dense(kFloat, {1, 701, width}, each_position)},
                                        {"bias", dense(kFloat, {width}, each_column)},
                                        {"row", jagged(structure, kFloat, {1}, each_row)},
                                        {"half", 0.5}},
                             .outputs = {{"out", out}}});
  const DLTensor& grad_scale = dense(kFloat, {batch, 1, width});
  jagged::evaluate(runtime, {.expression = "sum(derivative(x * scale, scale))",
                             .inputs = {{"x", *input}, {"scale", scale}},
                             .dims = {1},
                             .outputs = {{"grad", grad_scale}}});
  Values sums(batch * width);
  for (std::int64_t b = 0; b < batch; ++b) {
    for (std::int64_t i = 0; double& x : segments[b]) {
      sums[b * width + i % width] += x;
      x = x * each_segment[b * width + i % width] + each_position[i] -
          each_column[i % width] * each_row[b][i / width] + 0.5 * b;
      ++i;
    }
  }
  expect_values(out, structure.pack(segments, width, 0));
  expect_values(grad_scale, sums);
}

TEST_P(JaggedMovement, InPlaceLeavesTheHoles) {
  jagged::evaluate(runtime,
                   {.expression = "-x", .inputs = {{"x", *input}}, .outputs = {{"out", *input}}});
  for (Values& segment : segments) std::ranges::transform(segment, segment.begin(), std::negate());
  expect_values(*input, structure.pack(segments, width, NAN));
}

TEST_P(JaggedMovement, PadsCutsAndUnpads) {
  for (const std::int64_t length : {2, 705}) {
    const DLTensor& padded = dense(kFloat, {batch, length, width});
    jagged::copy(runtime, {.input = *input, .padding = -1, .out = padded});
    Segments expected = segments;
    for (Values& segment : expected) segment.resize(length * width, -1);
    expect_values(padded, joined(expected));

    const JaggedTensor& back = like(*input, kFloat, {width});
    jagged::copy(runtime, {.input = padded, .out = back});
    length == 2 ? expect_fault("a length must")
                : expect_values(back, structure.pack(segments, width, 0));
  }
}

TEST_P(JaggedMovement, CompactsHolesAndCopiesAcrossStructures) {
  const JaggedTensor& packed = packed_for(structure.lengths, "length", {{"x", *input}});
  jagged::copy(runtime, {.input = *input, .out = packed});
  expect_values(packed, joined(segments));
  const Structure spaced = Structure::of(structure.lengths, true);
  const JaggedTensor& out = jagged(spaced, kFloat, {width});
  jagged::copy(runtime, {.input = packed, .keep_holes = true, .out = out});
  expect_values(out, spaced.pack(segments, width, NAN));
}

TEST_P(JaggedMovement, JoinsAlongTheRaggedAxis) {
  const Structure second = Structure::of({0, 0, 2, 300, 1});
  const Segments more = random(second, width);
  const JaggedTensor& other = jagged(second, kFloat, {width}, more);
  const JaggedTensor& out =
      packed_for({3, 0, 702, 301, 41}, "length + more",
                 {{"x", *input}, {"more", dense(DType::kInt64, {batch, 1, 1}, {0, 0, 2, 300, 1})}});
  jagged::evaluate(
      runtime,
      {.expression = "where(position < length(a), a[batch, position], b[batch, position - length])",
       .inputs = {{"a", *input}, {"b", other}},
       .outputs = {{"out", out}}});
  for (std::int64_t b = 0; b < batch; ++b) segments[b] = joined({segments[b], more[b]});
  expect_values(out, joined(segments));
}

TEST_P(JaggedMovement, JoinsAlongTheBatchAndStacks) {
  Shape twice = structure.lengths;
  twice.insert(twice.end(), structure.lengths.begin(), structure.lengths.end());
  const JaggedTensor& out = jagged(Structure::of(twice), kFloat, {width});
  const JaggedTensor& stacked = like(*input, kFloat, {2, width});
  for (const int i : {0, 1}) {
    const JaggedTensor half = out.narrow(0, i * batch, batch);
    jagged::copy(runtime, {.input = *input, .keep_holes = true, .out = half});
    const JaggedTensor layer = stacked.select(2, i);
    jagged::copy(runtime, {.input = *input, .out = layer});
  }
  expect_values(out, joined({joined(segments), joined(segments)}));
  const Values once = structure.pack(segments, width, 0);
  Values expected;
  for (auto row = once.begin(); row != once.end(); row += width) {
    for (int i = 0; i < 2; ++i) expected.insert(expected.end(), row, row + width);
  }
  expect_values(stacked, expected);
}

TEST_P(JaggedMovement, SelectsSegmentsAndAddsUpTheirGradients) {
  const DLTensor& index = dense(DType::kInt32, {4, 1, 1}, {-1, 2, 1, 4});
  const JaggedTensor& out =
      packed_for({40, 700, 0, 40}, "all[index]",
                 {{"index", integers({-1, 2, 1, 4})}, {"all", integers(structure.lengths)}});
  jagged::evaluate(runtime, {.expression = "x[index, position]",
                             .inputs = {{"x", *input}, {"index", index}},
                             .outputs = {{"out", out}}});
  expect_values(out, joined({segments[4], segments[2], segments[4]}));

  const JaggedTensor& gradient = like(*input, kFloat, {width}, Values(structure.rows * width));
  jagged::evaluate(runtime, {.expression = "dx[index, position] += g",
                             .inputs = {{"g", out}, {"index", index}},
                             .outputs = {{"dx", gradient}}});
  for (std::int64_t b = 0; b < batch; ++b) {
    for (double& x : segments[b]) x *= b == 4 ? 2 : b == 2 ? 1 : 0;
  }
  expect_values(gradient, structure.pack(segments, width, 0));
}

TEST_P(JaggedMovement, KeepsTheLastRows) {
  const JaggedTensor& out =
      packed_for({3, 0, 10, 1, 10}, "minimum(length, n)", {{"x", *input}, {"n", 10}});
  jagged::evaluate(runtime, {.expression = "x[batch, position - length]",
                             .inputs = {{"x", *input}},
                             .outputs = {{"out", out}}});
  for (Values& segment : segments)
    segment.erase(segment.begin(), segment.end() - std::min(std::ssize(segment), 10 * width));
  expect_values(out, joined(segments));
}

TEST_P(JaggedMovement, PutsRowsByTheirOwnSegmentsLengths) {
  const Values rows = random(3 * width);
  const auto put = [&](const Values& batches, const Values& positions) {
    jagged::evaluate(runtime, {.expression = "x[b, i] = rows",
                               .inputs = {{"b", dense(DType::kInt64, {3, 1}, batches)},
                                          {"i", dense(DType::kInt64, {3, 1}, positions)},
                                          {"rows", dense(kFloat, {3, width}, rows)}},
                               .outputs = {{"x", *input}}});
  };
  put({2, -1, 0}, {699, 0, -1});
  runtime.check_faults(device_id());
  std::copy_n(rows.begin(), width, segments[2].end() - width);
  std::copy_n(rows.begin() + width, width, segments[4].begin());
  std::copy_n(rows.begin() + 2 * width, width, segments[0].end() - width);
  put({1, 0, 5}, {0, 3, 0});
  expect_fault("a subscript is");
  expect_values(*input, structure.pack(segments, width, NAN));
}

TEST_P(JaggedMovement, EmbedsPoolsAndAddsUpTheGradient) {
  constexpr std::int64_t kWords = 11;
  const Values table = random(kWords * width);
  const Segments weights = random(structure, 1);
  Segments ids = weights;
  Segments embedded(batch);
  Values pooled(batch * width);
  Values gradient(kWords * width);
  for (std::int64_t b = 0; b < batch; ++b) {
    for (std::size_t i = 0; i < ids[b].size(); ++i) {
      const std::int64_t id = generator() % kWords;
      ids[b][i] = id;
      for (std::int64_t c = 0; c < width; ++c) {
        embedded[b].push_back(table[id * width + c]);
        pooled[b * width + c] += weights[b][i] * table[id * width + c];
        if (id != 3) gradient[id * width + c] += segments[b][i * width + c];
      }
    }
  }
  const JaggedTensor& words = like(*input, DType::kInt32, {1}, structure.pack(ids, 1, 1e9));
  std::vector<jagged::Operand> inputs = {{"ids", words},
                                         {"table", dense(DType::kFloat16, {kWords, width}, table)}};
  const JaggedTensor& out = like(*input, kFloat, {width});
  jagged::evaluate(runtime,
                   {.expression = "table[ids]", .inputs = inputs, .outputs = {{"out", out}}});
  expect_values(out, structure.pack(embedded, width, 0));

  inputs.emplace_back("w", like(*input, kFloat, {1}, structure.pack(weights, 1, NAN)));
  const DLTensor& bags = dense(kFloat, {batch, width});
  jagged::evaluate(runtime, {.expression = "sum(w * table[ids])",
                             .inputs = inputs,
                             .dims = {1},
                             .outputs = {{"out", bags}}});
  expect_values(bags, pooled);

  const DLTensor& sums = dense(kFloat, {kWords, width}, Values(kWords * width));
  jagged::evaluate(runtime, {.expression = "sums[ids] += g if ids != 3",
                             .inputs = {{"ids", words}, {"g", *input}},
                             .outputs = {{"sums", sums}}});
  expect_values(sums, gradient);
}

INSTANTIATE_TEST_SUITE_P(All, JaggedMovement,
                         testing::Values(Variant{16, true, DType::kInt32},
                                         Variant{3, false, DType::kInt64}));

using JaggedScan = JaggedTest;

TEST_F(JaggedScan, SelectsByAMask) {
  const Structure structure = Structure::of({2, 0, 9000, 3}, true, true);
  Segments segments = random(structure, 1);
  const JaggedTensor& x = jagged(structure, kFloat, {}, segments);
  const JaggedTensor& mask = like(x, DType::kBool, {});
  jagged::evaluate(runtime,
                   {.expression = "x > 0", .inputs = {{"x", x}}, .outputs = {{"mask", mask}}});
  const DLTensor& ranks = dense(DType::kInt64, {structure.rows + 1});
  jagged::offsets(runtime, {.lengths = mask.values(), .offsets = ranks});
  const DLTensor& offsets = dense(DType::kInt64, {5});
  jagged::evaluate(runtime, {.expression = "ranks[old]",
                             .inputs = {{"ranks", ranks}, {"old", x.offsets()}},
                             .outputs = {{"out", offsets}}});

  Shape lengths;
  for (Values& segment : segments) {
    std::erase_if(segment, [](double value) { return value <= 0; });
    lengths.push_back(std::ssize(segment));
  }
  const Structure expected = Structure::of(lengths);
  expect_values(offsets, {expected.offsets.begin(), expected.offsets.end()});
  const DLTensor& out = dense(kFloat, {expected.rows});
  jagged::evaluate(runtime, {.expression = "out[ranks[flat_index]] = x if mask",
                             .inputs = {{"x", x}, {"mask", mask}, {"ranks", ranks}},
                             .outputs = {{"out", out}}});
  expect_values(out, expected.pack(segments, 1, 0));
}

TEST_F(JaggedScan, ReportsNegativeLengthsAndOffsetsThatDoNotFit) {
  const DLTensor& none = dense(DType::kInt32, {1});
  jagged::offsets(runtime, {.lengths = integers({}), .offsets = none});
  expect_values(none, {0});
  const DLTensor& offsets = dense(DType::kInt32, {4});
  jagged::offsets(runtime, {.lengths = integers({2, -1, 3}), .offsets = offsets});
  expect_fault("segment 1 has the length -1");
  expect_values(offsets, {0, 2, 2, 5});
  jagged::offsets(runtime, {.lengths = integers({1 << 30, 0, 1 << 30}), .offsets = offsets});
  expect_fault("segment 2 has the offset 2147483648");
}

}  // namespace
}  // namespace kiln::test
