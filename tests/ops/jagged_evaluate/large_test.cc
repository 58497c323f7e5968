// What only a GPU can run: tensors past 32-bit offsets, and graphs.
#include <cmath>

#include "tests/segments/batch.h"
#include "tools/bench/gpu.h"

namespace kiln::test {
namespace {

using JaggedOnGpu = JaggedTest;

TEST_F(JaggedOnGpu, MoreThanFourBillionElementsAreAllReached) {
  for (const std::int64_t width : {1, 64}) {
    const std::int64_t rows = ((std::int64_t{1} << 32) + 4096) / width;
    runtime::TensorSet large(executor().device());
    const JaggedTensor x(large.output("x", DType::kBFloat16, {rows, width}),
                         integers({0, rows - 8, rows}));
    jagged::evaluate(runtime,
                     {.expression = "where(position == length - 1, 64 + batch, position % 2)",
                      .outputs = {{"x", x}}});
    const DLTensor& sums = dense(DType::kInt64, {2});
    const DLTensor& places = dense(DType::kInt64, {2});
    const auto summarise = [&] {
      jagged::evaluate(runtime, {.expression = "sums = sum(int(x)); places = argmax(x)",
                                 .inputs = {{"x", x}},
                                 .dims = {1, 2},
                                 .outputs = {{"sums", sums}, {"places", places}}});
      expect_values(places, {static_cast<double>((rows - 9) * width), 7.0 * width});
    };
    summarise();
    expect_values(sums, {((rows - 8) / 2.0 + 63) * width, 68.0 * width});
    jagged::normalize(runtime, {.input = x, .dims = {1}, .out = x});
    summarise();
    expect_values(sums, {1.0 * width, 1.0 * width});

    const DLTensor* padded = large.output("padded", DType::kBool, {2, rows - 8, width});
    jagged::copy(runtime, {.input = x, .padding = 0, .out = *padded});
    const Tensor flat(padded->data, device_id(), kBool, {2 * (rows - 8), width});
    const JaggedTensor halves(flat, integers({0, rows - 8, 2 * (rows - 8)}));
    jagged::reduce(runtime, {.input = halves, .dims = {1, 2}, .out = sums});
    expect_values(sums, {static_cast<double>((rows - 8) * width), 8.0 * width});
  }
}

TEST_F(JaggedOnGpu, AGraphReplaysWithNewOffsets) {
  const runtime::ContextScope context(runtime::Driver::get(), bench::context_of(executor()));
  constexpr std::int64_t kRows = 40000;
  const JaggedTensor x(dense(DType::kFloat32, {kRows, 4}, Values(kRows * 4, 1)),
                       integers({0, 0, 0, 0}));
  const JaggedTensor& shares = like(x, DType::kFloat32, {4});
  const DLTensor& sums = dense(DType::kFloat32, {3});
  const bench::Work replay = bench::as_graph([&](CUstream stream) {
    jagged::normalize(runtime, {.input = x, .dims = {1}, .out = shares}, {.stream = stream});
    jagged::reduce(runtime, {.input = x, .dims = {1, 2}, .out = sums}, {.stream = stream});
  });
  for (const Shape& offsets : {Shape{0, 1, 3, kRows}, Shape{8, 32776, 32776, 32780}}) {
    executor().device().copy(x.offsets().dlpack().data, offsets.data(),
                             sizeof offsets[0] * offsets.size(), nullptr);
    replay(nullptr);
    Values expected(kRows * 4);
    Values counts;
    for (int b = 0; b < 3; ++b) {
      counts.push_back(4.0 * (offsets[b + 1] - offsets[b]));
      std::fill(expected.begin() + 4 * offsets[b], expected.begin() + 4 * offsets[b + 1],
                4 / counts[b]);
    }
    expect_values(sums, counts);
    EXPECT_TRUE(
        all_close(values(shares), expected, [&](std::size_t i) { return 1e-6 * expected[i]; }));
  }
}

}  // namespace
}  // namespace kiln::test
