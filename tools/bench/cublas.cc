#include "tools/bench/cublas.h"

#include <memory>

#include "codegen/arithmetic.h"

namespace kiln::bench {
namespace {

// What cuBLAS recommends for Hopper.
constexpr std::size_t kWorkspaceBytes = std::size_t{32} << 20;

device::Matrix matrix_of(const DLTensor* tensor, int rows, int columns, bool transposed = false) {
  if (transposed) std::swap(rows, columns);
  return {tensor->data, columns, rows, columns};
}

}  // namespace

Work cublas_gemms(runtime::Executor& executor, std::span<const runtime::BareGemm> gemms) {
  const runtime::Device::OpenedBlas& opened = executor.device().open_blas();
  if (!opened.blas)
    throw runtime::Error(KILN_UNAVAILABLE, "the baseline is cuBLAS, but " + opened.failure);
  const std::shared_ptr<void> workspace = executor.device().allocate(kWorkspaceBytes);
  std::vector<Work> works;
  for (const runtime::BareGemm& bare : gemms) {
    const auto padded = [](std::int64_t size) {
      return static_cast<int>(codegen::round_up(size, 64));
    };
    const int m = padded(bare.rows);
    const int n = padded(bare.columns);
    const int k = padded(bare.depth);
    const auto tensors = std::make_shared<runtime::TensorSet>(executor.device());
    constexpr auto kNormal = runtime::RandomInput::Distribution::kNormal;
    add_random_input(executor, *tensors, {"a", bare.dtype, {m, k}, kNormal, 1}, 1);
    add_random_input(executor, *tensors, {"b", bare.dtype, {n, k}, kNormal, 0.03}, 2);
    const runtime::BlasGemm gemm{
        .dtype = bare.dtype,
        .a = matrix_of(tensors->input("a"), m, k, bare.a_transposed),
        .b = matrix_of(tensors->input("b"), n, k, bare.b_transposed),
        .out = matrix_of(tensors->output("out", bare.dtype, {m, n}), m, n),
        .out_dtype = bare.dtype,
        .a_transposed = bare.a_transposed,
        .b_transposed = bare.b_transposed,
        .workspace = {static_cast<std::byte*>(workspace.get()), kWorkspaceBytes}};
    works.emplace_back([gemm, tensors, workspace, &blas = *opened.blas](CUstream stream) {
      blas.multiply(gemm, stream);
    });
  }
  executor.device().synchronize(nullptr);
  return [works](CUstream stream) {
    for (const Work& work : works) work(stream);
  };
}

}  // namespace kiln::bench
