// What only a GPU can run: tensors past 32-bit offsets, and graphs.
#include <gmock/gmock.h>

#include <cmath>
#include <cstring>

#include "tests/support/guarded_tensor.h"
#include "tests/support/kernel_test.h"
#include "tools/bench/gpu.h"

namespace kiln::test {
namespace {

using CrossEntropyOnGpu = KernelTest;
using Distribution = runtime::RandomInput::Distribution;

// The last `count` rows of a contiguous tensor.
Tensor last_rows(const DLTensor& tensor, std::int64_t count) {
  Shape shape(tensor.shape, tensor.shape + tensor.ndim);
  const std::int64_t row_bytes = (tensor.ndim == 2 ? shape[1] : 1) * tensor.dtype.bits / 8;
  const std::int64_t skipped = std::exchange(shape[0], count) - count;
  return {static_cast<char*>(tensor.data) + skipped * row_bytes, tensor.device, tensor.dtype,
          shape};
}

std::vector<double> values_of(const Tensor& tensor, DType dtype, std::size_t count) {
  std::vector<std::byte> bytes(count * size_of(dtype));
  executor().device().copy(bytes.data(), tensor.dlpack().data, bytes.size(), nullptr);
  executor().device().synchronize(nullptr);
  std::vector<double> values(count);
  for (std::size_t i = 0; i < count; ++i) values[i] = decode(dtype, &bytes[i * size_of(dtype)]);
  return values;
}

TEST_F(CrossEntropyOnGpu, RowsPastFourBillionElementsMatchTheSameRowsAlone) {
  constexpr std::int64_t kRows = 86000;
  constexpr std::int64_t kClasses = 50257;
  constexpr std::int64_t kLast = 8;
  Runtime runtime = make_runtime();
  for (const bool separate : {false, true}) {
    runtime::TensorSet tensors(executor().device());
    bench::add_random_input(
        executor(), tensors,
        {"logits", DType::kBFloat16, {kRows, kClasses}, Distribution::kNormal, 3}, 1);
    bench::add_random_input(executor(), tensors,
                            {"target", DType::kInt64, {kRows}, Distribution::kUniform, kClasses},
                            2);
    const Tensor last_logits = last_rows(*tensors.input("logits"), kLast);
    const Tensor last_targets = last_rows(*tensors.input("target"), kLast);
    const GuardedTensor loss_alone(DType::kFloat32, {kLast});
    const GuardedTensor grad_alone(DType::kBFloat16, {kLast, kClasses});
    runtime.cross_entropy({.logits = last_logits,
                           .target = last_targets,
                           .reduction = Reduction::kNone,
                           .loss = loss_alone,
                           .grad_logits = grad_alone});

    const DLTensor* loss = tensors.output("loss", DType::kFloat32, {kRows});
    CrossEntropyArgs all{.logits = tensors.input("logits"),
                         .target = tensors.input("target"),
                         .reduction = Reduction::kNone,
                         .loss = loss,
                         .statistics = tensors.output("statistics", DType::kFloat32, {kRows, 2})};
    if (separate) runtime.cross_entropy(all);
    all.grad_logits = all.logits;
    separate ? runtime.cross_entropy_backward(all) : runtime.cross_entropy(all);

    // The order of the sums differs, which can move a gradient to the neighbouring bf16 value.
    const std::vector<double> losses = loss_alone.values();
    const std::vector<double> grad = grad_alone.values();
    EXPECT_TRUE(all_close(values_of(last_rows(*loss, kLast), DType::kFloat32, kLast), losses,
                          [&](std::size_t i) { return 1e-6 * losses[i]; }));
    EXPECT_TRUE(
        all_close(values_of(last_logits, DType::kBFloat16, grad.size()), grad,
                  [&](std::size_t i) { return 2 * rounding_error(DType::kBFloat16, grad[i]); }));
  }
}

TEST_F(CrossEntropyOnGpu, AFirstCallCanBeCapturedAndReplaysWithNewScalars) {
  const runtime::ContextScope context(runtime::Driver::get(), bench::context_of(executor()));
  const GuardedTensor logits(DType::kFloat32, {2, 2}, {0, 2, 0, 0});
  const GuardedTensor target(DType::kInt64, {2}, {0, -100});
  const GuardedTensor temperature(DType::kFloat32, {}, {1});
  const GuardedTensor loss(DType::kFloat32, {});
  const GuardedTensor grad(DType::kFloat32, {2, 2});
  Runtime runtime({.cache_dir = ""});
  const bench::Work replay = bench::as_graph([&](CUstream stream) {
    runtime.cross_entropy({.logits = logits,
                           .target = target,
                           .temperature = temperature,
                           .loss = loss,
                           .grad_logits = grad},
                          {.stream = stream});
  });
  EXPECT_TRUE(loss.untouched());
  for (const float value : {1.0F, 4.0F}) {
    executor().device().copy(
        static_cast<char*>(temperature.view().data) + temperature.view().byte_offset, &value,
        sizeof value, nullptr);
    replay(nullptr);
    EXPECT_NEAR(loss.values()[0], std::log1p(std::exp(2 / value)), 1e-6);
    EXPECT_NEAR(grad.values()[1], 1 / (1 + std::exp(-2 / value)) / value, 1e-6);
  }
}

TEST_F(CrossEntropyOnGpu, TheCallersContextIsLeftAsItWas) {
  const GuardedTensor logits(DType::kFloat32, {1, 2}, {0, 0});
  const GuardedTensor lse(DType::kFloat32, {1});
  make_runtime().cross_entropy({.logits = logits, .lse = lse});
  CUcontext current = nullptr;
  ASSERT_EQ(runtime::Driver::get().cuCtxGetCurrent(&current), CUDA_SUCCESS);
  EXPECT_EQ(current, nullptr);
  EXPECT_NEAR(lse.values()[0], std::log(2), 1e-6);
}

}  // namespace
}  // namespace kiln::test
