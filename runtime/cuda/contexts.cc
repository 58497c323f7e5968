#include "runtime/cuda/contexts.h"

#include <fmt/format.h>

#include <stdexcept>

namespace kiln::runtime {

Contexts::Context Contexts::find(int ordinal, Stream stream) {
  const Driver& driver = Driver::get();
  CUcontext handle = nullptr;
  if (stream != nullptr && stream != CU_STREAM_LEGACY && stream != CU_STREAM_PER_THREAD) {
    driver.check(driver.cuStreamGetCtx(static_cast<CUstream>(stream), &handle),
                 "find the stream's context");
  } else {
    driver.check(driver.cuCtxGetCurrent(&handle), "read the current context");
    CUdevice current = -1;
    if (handle != nullptr) driver.check(driver.cuCtxGetDevice(&current), "find a context's GPU");
    if (handle == nullptr || current != ordinal) {
      handle = primaries_.get(ordinal, [&] { return std::make_unique<Primary>(ordinal); }).handle();
    }
  }
  unsigned long long id = 0;
  driver.check(driver.cuCtxGetId(handle, &id), "identify a context");
  return {handle, id};
}

Contexts::Primary::Primary(int ordinal) : ordinal_(ordinal) {
  const Driver& driver = Driver::get();
  int count = 0;
  driver.check(driver.cuDeviceGetCount(&count), "count the GPUs");
  if (ordinal < 0 || ordinal >= count) {
    throw std::invalid_argument(
        fmt::format("there is no device cuda:{}; the number of GPUs is {}", ordinal, count));
  }
  driver.check(driver.cuDevicePrimaryCtxRetain(&handle_, ordinal), "open the GPU");
}

Contexts::Primary::~Primary() { Driver::get().cuDevicePrimaryCtxRelease(ordinal_); }

}  // namespace kiln::runtime
