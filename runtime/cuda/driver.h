// The CUDA driver, opened on first use so that Kiln loads and compiles where there is none.
#pragma once

#include <cuda.h>
#include <cudaTypedefs.h>

#include <string>

// Each function with the version of its interface that Kiln is written against.
#define KILN_DRIVER_FUNCTIONS(X)         \
  X(cuInit, 2000)                        \
  X(cuDriverGetVersion, 2020)            \
  X(cuGetErrorName, 6000)                \
  X(cuGetErrorString, 6000)              \
  X(cuDeviceGet, 2000)                   \
  X(cuDeviceGetCount, 2000)              \
  X(cuDeviceGetName, 2000)               \
  X(cuDeviceGetAttribute, 2000)          \
  X(cuDevicePrimaryCtxRetain, 7000)      \
  X(cuDevicePrimaryCtxRelease, 11000)    \
  X(cuCtxGetCurrent, 4000)               \
  X(cuCtxGetDevice, 2000)                \
  X(cuCtxGetId, 12000)                   \
  X(cuCtxPushCurrent, 4000)              \
  X(cuCtxPopCurrent, 4000)               \
  X(cuLibraryLoadData, 12000)            \
  X(cuLibraryUnload, 12000)              \
  X(cuLibraryGetKernel, 12000)           \
  X(cuKernelGetFunction, 12000)          \
  X(cuFuncSetAttribute, 9000)            \
  X(cuOccupancyMaxActiveClusters, 11070) \
  X(cuLaunchKernelEx, 11060)             \
  X(cuEventCreate, 2000)                 \
  X(cuEventDestroy, 4000)                \
  X(cuEventRecord, 2000)                 \
  X(cuMemAlloc, 3020)                    \
  X(cuMemFree, 3020)                     \
  X(cuMemHostAlloc, 2020)                \
  X(cuMemFreeHost, 2000)                 \
  X(cuMemPoolCreate, 11020)              \
  X(cuMemPoolDestroy, 11020)             \
  X(cuMemPoolSetAttribute, 11020)        \
  X(cuMemAllocFromPoolAsync, 11020)      \
  X(cuMemFreeAsync, 11020)               \
  X(cuMemcpyAsync, 4000)                 \
  X(cuMemsetD8Async, 3020)               \
  X(cuPointerGetAttribute, 4000)         \
  X(cuStreamCreate, 2000)                \
  X(cuStreamDestroy, 4000)               \
  X(cuStreamGetCtx, 9020)                \
  X(cuStreamIsCapturing, 10000)          \
  X(cuStreamSynchronize, 2000)           \
  X(cuStreamWaitEvent, 3020)             \
  X(cuTensorMapEncodeTiled, 12000)       \
  X(cuThreadExchangeStreamCaptureMode, 10010)

namespace kiln::runtime {

class Driver {
 public:
  // Opens and initialises the driver. Throws KILN_UNAVAILABLE if there is no driver or no GPU.
  static const Driver& get();

  // Such as 12040, or 0 if there is no driver that Kiln could use. It does not initialise it.
  static int installed_version();

  // Looks up a function that the library itself does not need, for tools and tests.
  void* find(const char* name, int version) const;

  // Throws unless `result` is success. `action` completes "cannot ...".
  void check(CUresult result, const char* action) const {
    if (result != CUDA_SUCCESS) [[unlikely]]
      fail(result, action);
  }

  std::string describe(CUresult result) const;

#define KILN_DECLARE(name, version) PFN_##name##_v##version name = nullptr;
  KILN_DRIVER_FUNCTIONS(KILN_DECLARE)
#undef KILN_DECLARE

 private:
  Driver();
  [[noreturn]] void fail(CUresult result, const char* action) const;

  int process_;  // The one that initialised the driver.
  PFN_cuGetProcAddress_v12000 get_proc_address_ = nullptr;
};

#define KILN_DRIVER_FUNCTION(driver, name, version) \
  reinterpret_cast<PFN_##name##_v##version>((driver).find(#name, version))

// Makes a context current until the end of the scope, and then restores the caller's.
class ContextScope {
 public:
  ContextScope(const Driver& driver, CUcontext context);
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;
  ~ContextScope();

 private:
  const Driver& driver_;
  bool pushed_ = false;
};

// Allows allocation and loading while this or another thread captures a graph.
class RelaxedCaptureScope {
 public:
  explicit RelaxedCaptureScope(const Driver& driver);
  RelaxedCaptureScope(const RelaxedCaptureScope&) = delete;
  RelaxedCaptureScope& operator=(const RelaxedCaptureScope&) = delete;
  ~RelaxedCaptureScope();

 private:
  const Driver& driver_;
  CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
};

}  // namespace kiln::runtime
