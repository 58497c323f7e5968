#include "runtime/cuda/cuda_kernel.h"

#include <fmt/format.h>

#include <array>

namespace kiln::runtime {
namespace {

constexpr unsigned kPortableCluster = 8;

// A launch configuration with the attributes that it points to.
class LaunchConfig {
 public:
  LaunchConfig(Grid grid, unsigned threads, unsigned cluster, unsigned shared_bytes, Stream stream)
      : config_{grid.x,
                grid.y,
                grid.z,
                threads,
                1,
                1,
                shared_bytes,
                static_cast<CUstream>(stream),
                attributes_.data(),
                0} {
    if (cluster > 1) add(CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION).clusterDim = {cluster, 1, 1};
  }
  LaunchConfig(const LaunchConfig&) = delete;
  LaunchConfig& operator=(const LaunchConfig&) = delete;
  ~LaunchConfig() = default;

  void overlap_previous() {
    add(CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION)
        .programmaticStreamSerializationAllowed = 1;
  }

  const CUlaunchConfig* get() const { return &config_; }

 private:
  CUlaunchAttributeValue& add(CUlaunchAttributeID id) {
    CUlaunchAttribute& attribute = attributes_[config_.numAttrs++];
    attribute = {};
    attribute.id = id;
    return attribute.value;
  }

  std::array<CUlaunchAttribute, 2> attributes_;
  CUlaunchConfig config_;
};

// Whether the fault lies with the cubin, so that another one may do.
bool blames_binary(CUresult result) {
  return result == CUDA_ERROR_INVALID_IMAGE || result == CUDA_ERROR_NO_BINARY_FOR_GPU ||
         result == CUDA_ERROR_INVALID_SOURCE || result == CUDA_ERROR_INVALID_PTX ||
         result == CUDA_ERROR_UNSUPPORTED_PTX_VERSION || result == CUDA_ERROR_NOT_FOUND ||
         result == CUDA_ERROR_SHARED_OBJECT_SYMBOL_NOT_FOUND ||
         result == CUDA_ERROR_SHARED_OBJECT_INIT_FAILED;
}

}  // namespace

CudaKernel::CudaKernel(const Driver& driver, CUcontext context, const codegen::KernelSpec& spec,
                       std::string_view cubin)
    : driver_(driver),
      context_(context),
      library_(nullptr, driver.cuLibraryUnload),
      threads_(spec.threads),
      cluster_(spec.cluster),
      shared_bytes_(spec.dynamic_shared_bytes) {
  const ContextScope scope(driver, context);
  const RelaxedCaptureScope relaxed(driver);
  load(spec, cubin);
  if (shared_bytes_ > 0) {
    driver.check(
        driver.cuFuncSetAttribute(function_, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                  spec.dynamic_shared_bytes),
        "reserve a kernel's shared memory");
  }
  if (cluster_ > 1) check_cluster_fits();
}

void CudaKernel::load(const codegen::KernelSpec& spec, std::string_view cubin) {
  // Loading is lazy, so any of the three steps can be the one that reads the cubin.
  const auto check = [&](CUresult result) {
    if (blames_binary(result)) {
      throw BinaryRejected(fmt::format(
          "the driver rejects the cubin of {}, and may be older than the NVRTC that made it: {}",
          spec.entry_point, driver_.describe(result)));
    }
    driver_.check(result, "load a kernel");
  };
  CUlibrary library = nullptr;
  check(
      driver_.cuLibraryLoadData(&library, cubin.data(), nullptr, nullptr, 0, nullptr, nullptr, 0));
  library_.reset(library);
  CUkernel kernel = nullptr;
  check(driver_.cuLibraryGetKernel(&kernel, library, spec.entry_point.c_str()));
  check(driver_.cuKernelGetFunction(&function_, kernel));
}

void CudaKernel::check_cluster_fits() const {
  CUresult result = CUDA_SUCCESS;
  if (cluster_ > kPortableCluster) {
    result = driver_.cuFuncSetAttribute(function_,
                                        CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1);
  }
  int clusters = 0;
  if (result == CUDA_SUCCESS) {
    const LaunchConfig config(cluster_, threads_, cluster_, shared_bytes_, nullptr);
    result = driver_.cuOccupancyMaxActiveClusters(&clusters, function_, config.get());
  }
  if (result != CUDA_SUCCESS || clusters == 0) {
    throw ClusterRefused(
        static_cast<int>(cluster_),
        fmt::format("the GPU refuses a cluster of {} blocks: {}", cluster_,
                    result == CUDA_SUCCESS ? "none fits" : driver_.describe(result)));
  }
}

void CudaKernel::launch(Grid grid, const void* arguments, Stream stream, bool overlap) const {
  const ContextScope scope(driver_, context_);
  LaunchConfig config(grid, threads_, cluster_, shared_bytes_, stream);
  if (overlap) config.overlap_previous();
  void* parameter = const_cast<void*>(arguments);
  driver_.check(driver_.cuLaunchKernelEx(config.get(), function_, &parameter, nullptr),
                "launch a kernel");
}

}  // namespace kiln::runtime
