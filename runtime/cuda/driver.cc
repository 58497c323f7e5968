#include "runtime/cuda/driver.h"

#include <fmt/format.h>
#include <unistd.h>

#include <array>

#include "runtime/support/error.h"
#include "runtime/support/shared_library.h"

namespace kiln::runtime {
namespace {

SharedLibrary open_driver() {
  return {std::array<std::string, 1>{"libcuda.so.1"}, "no NVIDIA driver is installed"};
}

}  // namespace

int Driver::installed_version() try {
  constexpr int kOldest = 12000;
  PFN_cuDriverGetVersion_v2020 get_version = nullptr;
  open_driver().bind("cuDriverGetVersion", get_version);
  int version = 0;
  return get_version(&version) == CUDA_SUCCESS && version >= kOldest ? version : 0;
} catch (const Error&) {
  return 0;
}

const Driver& Driver::get() {
  static const Driver driver;
  return driver;
}

Driver::Driver() : process_(getpid()) {
  open_driver().bind("cuGetProcAddress_v2", get_proc_address_);
#define KILN_BIND(name, version) \
  name = reinterpret_cast<PFN_##name##_v##version>(find(#name, version));
  KILN_DRIVER_FUNCTIONS(KILN_BIND)
#undef KILN_BIND
  if (const CUresult result = cuInit(0); result != CUDA_SUCCESS) {
    throw Error(KILN_UNAVAILABLE, fmt::format("no GPU is usable: {}", describe(result)));
  }
}

void* Driver::find(const char* name, int version) const {
  void* function = nullptr;
  get_proc_address_(name, &function, version, CU_GET_PROC_ADDRESS_LEGACY_STREAM, nullptr);
  if (function == nullptr) {
    throw Error(KILN_UNAVAILABLE,
                fmt::format("the NVIDIA driver has no {}; Kiln needs CUDA 12 or later", name));
  }
  return function;
}

std::string Driver::describe(CUresult result) const {
  const char* name = nullptr;
  const char* text = nullptr;
  cuGetErrorName(result, &name);
  cuGetErrorString(result, &text);
  if (name == nullptr || text == nullptr)
    return fmt::format("CUDA error {}", static_cast<int>(result));
  return fmt::format("{} ({})", text, name);
}

void Driver::fail(CUresult result, const char* action) const {
  if (getpid() != process_) {
    throw Error(KILN_UNAVAILABLE,
                fmt::format("cannot {}: this process was forked from one that had used the GPU, "
                            "and CUDA does not survive that; fork before the first call or load",
                            action));
  }
  throw Error(result == CUDA_ERROR_OUT_OF_MEMORY ? KILN_OUT_OF_MEMORY : KILN_DEVICE_ERROR,
              fmt::format("cannot {}: {}", action, describe(result)));
}

ContextScope::ContextScope(const Driver& driver, CUcontext context) : driver_(driver) {
  CUcontext current = nullptr;
  driver.check(driver.cuCtxGetCurrent(&current), "read the current context");
  if (current == context) return;
  driver.check(driver.cuCtxPushCurrent(context), "enter a context");
  pushed_ = true;
}

ContextScope::~ContextScope() {
  CUcontext popped = nullptr;
  if (pushed_) driver_.cuCtxPopCurrent(&popped);
}

RelaxedCaptureScope::RelaxedCaptureScope(const Driver& driver) : driver_(driver) {
  driver.check(driver.cuThreadExchangeStreamCaptureMode(&mode_), "relax the capture mode");
}

RelaxedCaptureScope::~RelaxedCaptureScope() { driver_.cuThreadExchangeStreamCaptureMode(&mode_); }

}  // namespace kiln::runtime
