#include "runtime/cuda/cublas.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "runtime/cuda/nvrtc.h"
#include "runtime/cuda/toolkit.h"
#include "runtime/support/error.h"
#include "runtime/support/shared_library.h"

namespace kiln::runtime {
namespace {

using codegen::DType;

// From cublasLt.h, cublas_api.h and library_types.h.
constexpr int kAllocationFailed = 3;
constexpr int kNotSupported = 15;
constexpr int kCompute32F = 68;
constexpr int kCompute32FFastTf32 = 77;
enum DescriptionAttribute : std::uint8_t { kTransA = 3, kTransB = 4, kEpilogue = 7, kBias = 8 };
enum PreferenceAttribute : std::uint8_t { kMaxWorkspace = 1, kReductions = 3, kAlignmentOfA = 5 };
constexpr std::uint32_t kEpilogueBias = 4;
constexpr std::uint32_t kReduceInComputeType = 2;
constexpr std::size_t kFullAlignment = 256;

// A cublasLtMatmulHeuristicResult_t, which starts with the algorithm.
using Choice = std::array<std::uint64_t, 12>;

std::uint32_t alignment_of(const void* data, std::int64_t stride_bytes) {
  const std::uintptr_t bits =
      reinterpret_cast<std::uintptr_t>(data) | stride_bytes | kFullAlignment;
  return bits & -bits;
}

int data_type(DType dtype) {
  return dtype == DType::kBFloat16 ? 14 : dtype == DType::kFloat16 ? 2 : 0;
}

// NVIDIA's wheels are where the loader does not look, but Kiln's Python package loads their NVRTC.
void add_from_wheels(int major, std::vector<std::string>& files) {
  const std::array nvrtc = {fmt::format("libnvrtc.so.{}", major)};
  if (!SharedLibrary::is_loaded(nvrtc[0])) return;
  void (*version)() = nullptr;
  SharedLibrary(nvrtc, "").bind("nvrtcVersion", version);
  const std::filesystem::path file = SharedLibrary::file_of(reinterpret_cast<const void*>(version));
  for (const char* folder : {".", "../../cublas/lib"})
    files.push_back(file.parent_path() / folder / fmt::format("libcublasLt.so.{}", major));
}

SharedLibrary open_library() {
  const int newest = cuda_major(Driver::installed_version());
  std::vector<std::string> files;
  for (const ToolkitFile& candidate : list_toolkit_files("cublasLt")) {
    if (candidate.major <= newest) files.push_back(candidate.file);
  }
  for (const int major : kCudaMajors) {
    if (major <= newest) add_from_wheels(major, files);
  }
  return {
      files,
      "no cuBLAS that the driver accepts is found; install one, and set CUDA_HOME to the folder "
      "that holds its lib/"};
}

}  // namespace

Cublas::Cublas(const Driver& driver, CUcontext context, std::function<bool()> has_context)
    : driver_(driver), context_(context), has_context_(std::move(has_context)) {
  const SharedLibrary library = open_library();
  int (*create)(Handle*) = nullptr;
  library.bind("cublasLtGetStatusName", status_name_);
  library.bind("cublasLtCreate", create);
  library.bind("cublasLtDestroy", destroy_);
  library.bind("cublasLtMatrixLayoutCreate", create_layout_);
  library.bind("cublasLtMatrixLayoutDestroy", destroy_layout_);
  library.bind("cublasLtMatmulDescCreate", create_description_);
  library.bind("cublasLtMatmulDescDestroy", destroy_description_);
  library.bind("cublasLtMatmulDescSetAttribute", describe_);
  library.bind("cublasLtMatmulPreferenceCreate", create_preference_);
  library.bind("cublasLtMatmulPreferenceDestroy", destroy_preference_);
  library.bind("cublasLtMatmulPreferenceSetAttribute", prefer_);
  library.bind("cublasLtMatmulAlgoGetHeuristic", choose_);
  library.bind("cublasLtMatmul", matmul_);
  const ContextScope scope(driver, context);
  const RelaxedCaptureScope relaxed(driver);
  check(create(&handle_), "start");
}

Cublas::~Cublas() {
  if (has_context_()) destroy_(handle_);
}

void Cublas::check(int status, const char* action) const {
  if (status == 0) return;
  throw Error(status == kAllocationFailed ? KILN_OUT_OF_MEMORY : KILN_DEVICE_ERROR,
              fmt::format("cuBLAS cannot {}: {}", action, status_name_(status)));
}

// cuBLAS is column-major, so it sees each matrix transposed. It is therefore asked for B * A^T, and
// its first operand is B.
Cublas::Owner Cublas::layout_of(const device::Matrix& matrix, DType dtype) const {
  Handle layout = nullptr;
  check(create_layout_(&layout, data_type(dtype), matrix.columns, matrix.rows, matrix.stride),
        "describe a matrix");
  return {layout, destroy_layout_};
}

Cublas::Owner Cublas::description_of(const BlasGemm& gemm) const {
  const bool in_tf32 = gemm.allows_tf32 && gemm.dtype == DType::kFloat32;
  Handle handle = nullptr;
  check(create_description_(&handle, in_tf32 ? kCompute32FFastTf32 : kCompute32F,
                            data_type(DType::kFloat32)),
        "describe a GEMM");
  Owner description(handle, destroy_description_);
  const auto set = [&](int attribute, const auto& value) {
    check(describe_(handle, attribute, &value, sizeof value), "describe a GEMM");
  };
  set(kTransA, std::int32_t{gemm.b_transposed ? 0 : 1});
  set(kTransB, std::int32_t{gemm.a_transposed ? 1 : 0});
  if (gemm.bias != nullptr) {
    set(kEpilogue, kEpilogueBias);
    set(kBias, reinterpret_cast<std::uintptr_t>(gemm.bias));
  }
  return description;
}

Cublas::Owner Cublas::preference_for(const BlasGemm& gemm, std::uint64_t workspace_bytes) const {
  Handle handle = nullptr;
  check(create_preference_(&handle), "choose a kernel");
  Owner preference(handle, destroy_preference_);
  const auto set = [&](int attribute, const auto& value) {
    check(prefer_(handle, attribute, &value, sizeof value), "choose a kernel");
  };
  set(kMaxWorkspace, workspace_bytes);
  set(kReductions, kReduceInComputeType);  // Otherwise split-K may add in 16 bits.
  const auto of = [](const device::Matrix& matrix, DType dtype) {
    return alignment_of(matrix.data, matrix.stride * size_of(dtype));
  };
  const std::uint32_t out = std::min(of(gemm.out, gemm.out_dtype), alignment_of(gemm.bias, 0));
  // The choice, and so the bits, must not depend on where an allocator has put a tensor.
  for (int attribute = kAlignmentOfA;
       const std::uint32_t bytes : {of(gemm.b, gemm.dtype), of(gemm.a, gemm.dtype), out, out})
    set(attribute++, std::min<std::uint32_t>(bytes, device::kWidestAccess));
  return preference;
}

void Cublas::multiply(const BlasGemm& gemm, Stream stream) const {
  void* workspace = gemm.workspace.data();
  std::size_t room = gemm.workspace.size();
  std::align(kFullAlignment, 1, workspace, room);
  const std::size_t bytes = gemm.workspace.size() - kFullAlignment;
  const Owner description = description_of(gemm);
  const Owner a = layout_of(gemm.a, gemm.dtype);
  const Owner b = layout_of(gemm.b, gemm.dtype);
  const Owner out = layout_of(gemm.out, gemm.out_dtype);
  const float alpha = 1;
  const float beta = gemm.adds_to_out ? 1 : 0;
  const ContextScope scope(driver_, context_);
  const RelaxedCaptureScope relaxed(driver_);
  Choice choice{};
  int found = 0;
  check(choose_(handle_, description.get(), b.get(), a.get(), out.get(), out.get(),
                preference_for(gemm, bytes).get(), 1, &choice, &found),
        "choose a kernel");
  if (found == 0) check(kNotSupported, "choose a kernel");
  check(matmul_(handle_, description.get(), &alpha, gemm.b.data, b.get(), gemm.a.data, a.get(),
                &beta, gemm.out.data, out.get(), gemm.out.data, out.get(), &choice, workspace,
                bytes, stream),
        "multiply");
}

}  // namespace kiln::runtime
