#include "tools/bench/cublas.h"

#include <fmt/format.h>

#include <array>
#include <memory>

#include "runtime/support/shared_library.h"

namespace kiln::bench {
namespace {

using codegen::DType;

// The few constants that are needed of cuBLAS's headers, which a build need not have.
constexpr int kComputeFloat32 = 68;
constexpr int kDefaultAlgorithm = -1;
int cuda_type(DType dtype) {
  return dtype == DType::kBFloat16 ? 14 : dtype == DType::kFloat16 ? 2 : 0;
}

void check(int status) {
  if (status != 0)
    throw runtime::Error(KILN_DEVICE_ERROR, fmt::format("cuBLAS failed with status {}", status));
}

class Cublas {
 public:
  Cublas() {
    const runtime::SharedLibrary library(
        std::array<std::string, 4>{"libcublas.so.13", "libcublas.so.12",
                                   "/usr/local/cuda/lib64/libcublas.so.13",
                                   "/usr/local/cuda/lib64/libcublas.so.12"},
        "this benchmark's baseline is cuBLAS; put it on LD_LIBRARY_PATH");
    int (*create)(void**) = nullptr;
    library.bind("cublasCreate_v2", create);
    library.bind("cublasDestroy_v2", destroy_);
    library.bind("cublasSetStream_v2", set_stream_);
    library.bind("cublasGemmEx", multiply_);
    check(create(&handle_));
  }
  Cublas(const Cublas&) = delete;
  Cublas& operator=(const Cublas&) = delete;
  ~Cublas() { destroy_(handle_); }

  // cuBLAS is column-major, so it is asked for the transposed result.
  void enqueue(const runtime::BareGemm& gemm, const void* a, const void* b, void* out,
               CUstream stream) const {
    const int m = static_cast<int>(gemm.rows);
    const int n = static_cast<int>(gemm.columns);
    const int k = static_cast<int>(gemm.depth);
    const int type = cuda_type(gemm.dtype);
    const float one = 1;
    const float zero = 0;
    check(set_stream_(handle_, stream));
    check(multiply_(handle_, gemm.b_transposed ? 0 : 1, gemm.a_transposed ? 1 : 0, n, m, k, &one, b,
                    type, gemm.b_transposed ? n : k, a, type, gemm.a_transposed ? m : k, &zero, out,
                    type, n, kComputeFloat32, kDefaultAlgorithm));
  }

 private:
  void* handle_ = nullptr;
  int (*destroy_)(void*) = nullptr;
  int (*set_stream_)(void*, CUstream) = nullptr;
  int (*multiply_)(void*, int, int, int, int, int, const void*, const void*, int, int, const void*,
                   int, int, const void*, void*, int, int, int, int) = nullptr;
};

}  // namespace

Work cublas_gemms(runtime::Executor& executor, std::span<const runtime::BareGemm> gemms) {
  const auto cublas = std::make_shared<Cublas>();
  std::vector<Work> works;
  for (runtime::BareGemm gemm : gemms) {
    for (std::int64_t* size : {&gemm.rows, &gemm.columns, &gemm.depth})
      *size = (*size + 63) / 64 * 64;
    const auto tensors = std::make_shared<runtime::TensorSet>(executor.device());
    constexpr auto kNormal = runtime::RandomInput::Distribution::kNormal;
    add_random_input(executor, *tensors, {"a", gemm.dtype, {gemm.rows, gemm.depth}, kNormal, 1}, 1);
    add_random_input(executor, *tensors,
                     {"b", gemm.dtype, {gemm.columns, gemm.depth}, kNormal, 0.03}, 2);
    void* out = tensors->output("out", gemm.dtype, {gemm.rows, gemm.columns})->data;
    works.emplace_back([=](CUstream stream) {
      cublas->enqueue(gemm, tensors->input("a")->data, tensors->input("b")->data, out, stream);
    });
  }
  executor.device().synchronize(nullptr);
  return [works](CUstream stream) {
    for (const Work& work : works) work(stream);
  };
}

}  // namespace kiln::bench
