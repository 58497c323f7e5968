#include "tests/runtime/fakes/driver.h"

#include <elf.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <map>
#include <string>
#include <string_view>

// NOLINTBEGIN(readability-identifier-naming): cuda.h names these.
struct CUctx_st {
  int gpu;
};

struct CUstream_st {
  CUcontext context;
};

struct CUfunc_st {
  CUcontext context = nullptr;
  std::size_t cubin_hash = 0;
  unsigned shared_bytes = 0;
};

struct CUlib_st {
  std::string cubin;
  CUfunc_st function;
};
// NOLINTEND(readability-identifier-naming)

namespace kiln::test::fake_driver {
namespace {

std::array<CUctx_st, 2> contexts = {{{0}, {1}}};
std::array<CUstream_st, 2> streams = {{{&contexts[0]}, {&contexts[1]}}};
std::atomic<pid_t> owner = 0;

thread_local std::array<CUcontext, 8> stack = {};
thread_local std::size_t top = 0;
thread_local Launched launched;

template <class T, class Value>
CUresult give(T* place, Value value) {
  if (owner != getpid()) return CUDA_ERROR_NOT_INITIALIZED;
  *place = static_cast<T>(value);
  return CUDA_SUCCESS;
}

CUresult init(unsigned /*flags*/) {
  if (!state().initialised.exchange(true)) owner = getpid();
  return CUDA_SUCCESS;
}

CUresult get_attribute(int* value, CUdevice_attribute attribute, CUdevice /*gpu*/) {
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
      return give(value, 9);
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
      return give(value, state().multiprocessors.load());
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN:
      return give(value, 227 * 1024);
    default:
      return give(value, attribute == CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED);
  }
}

CUresult load_library(CUlibrary* library, const char* cubin) {
  if (std::strncmp(cubin, ELFMAG, SELFMAG) != 0) return CUDA_ERROR_INVALID_IMAGE;
  Elf64_Ehdr header;
  std::memcpy(&header, cubin, sizeof header);
  ++state().loaded_libraries;
  return give(library, new CUlib_st{std::string(cubin, header.e_shoff), {}});
}

CUresult unload_library(CUlibrary library) {
  delete library;
  --state().loaded_libraries;
  return CUDA_SUCCESS;
}

CUresult get_kernel(CUlibrary* kernel, CUlibrary library, const char* name) {
  return library->cubin.find(name) == std::string::npos ? CUDA_ERROR_NOT_FOUND
                                                        : give(kernel, library);
}

CUresult get_function(CUfunction* function, CUlibrary kernel) {
  kernel->function = {stack[top], std::hash<std::string>()(kernel->cubin)};
  return give(function, &kernel->function);
}

CUresult set_attribute(CUfunction function, CUfunction_attribute attribute, int value) {
  if (attribute != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES) return CUDA_SUCCESS;
  return give(&function->shared_bytes, value);
}

unsigned cluster_of(const CUlaunchConfig& config) {
  const bool given =
      config.numAttrs > 0 && config.attrs[0].id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
  return given ? config.attrs[0].value.clusterDim.x : 1;
}

CUresult count_clusters(int* clusters, CUfunction /*function*/, const CUlaunchConfig* config) {
  return give(clusters, cluster_of(*config) <= state().largest_cluster);
}

CUresult launch(const CUlaunchConfig* config, CUfunction function) {
  CUcontext context = config->hStream != nullptr ? config->hStream->context : stack[top];
  if (context != function->context) return CUDA_ERROR_INVALID_HANDLE;
  if (config->sharedMemBytes > function->shared_bytes) return CUDA_ERROR_INVALID_VALUE;
  return give(&launched, Launched{context->gpu, function->cubin_hash, cluster_of(*config)});
}

CUresult get_device(CUdevice* gpu) {
  return stack[top] == nullptr ? CUDA_ERROR_INVALID_CONTEXT : give(gpu, stack[top]->gpu);
}

CUresult push_context(CUcontext context) { return give(&stack.at(++top), context); }
CUresult pop_context(CUcontext* context) { return give(context, stack.at(top--)); }

// Nothing runs, so every allocation can be the same few bytes.
CUresult allocate(CUdeviceptr* address) {
  alignas(256) static std::array<char, 256> memory;
  return give(address, reinterpret_cast<CUdeviceptr>(memory.data()));
}

CUresult allocate_mapped(void** address, std::size_t bytes) {
  return give(address, state().mapped_memory = std::malloc(bytes));
}

CUresult free_mapped(void* address) {
  std::free(address);
  return CUDA_SUCCESS;
}

CUresult count(std::atomic<int>& calls) {
  ++calls;
  return CUDA_SUCCESS;
}

template <class Function>
void* address_of(Function function) {
  return reinterpret_cast<void*>(+function);
}

// Each takes only the leading arguments that it needs, and any other function just succeeds.
void* find(std::string_view name) {
  const std::map<std::string_view, void*> functions = {
      {"cuInit", address_of(init)},
      {"cuDriverGetVersion", address_of(cuDriverGetVersion)},
      {"cuDeviceGetCount", address_of([](int* count) { return give(count, contexts.size()); })},
      {"cuDeviceGetAttribute", address_of(get_attribute)},
      {"cuDevicePrimaryCtxRetain",
       address_of([](CUcontext* context, int gpu) { return give(context, primary_context(gpu)); })},
      {"cuCtxGetCurrent", address_of([](CUcontext* context) { return give(context, stack[top]); })},
      {"cuCtxGetDevice", address_of(get_device)},
      {"cuCtxGetId", address_of([](CUcontext context, unsigned long long* id) {
         return give(id, context->gpu);
       })},
      {"cuCtxPushCurrent", address_of(push_context)},
      {"cuCtxPopCurrent", address_of(pop_context)},
      {"cuStreamGetCtx", address_of([](CUstream stream, CUcontext* context) {
         return give(context, stream->context);
       })},
      {"cuLibraryLoadData", address_of(load_library)},
      {"cuLibraryUnload", address_of(unload_library)},
      {"cuLibraryGetKernel", address_of(get_kernel)},
      {"cuKernelGetFunction", address_of(get_function)},
      {"cuFuncSetAttribute", address_of(set_attribute)},
      {"cuOccupancyMaxActiveClusters", address_of(count_clusters)},
      {"cuLaunchKernelEx", address_of(launch)},
      {"cuMemAlloc", address_of(allocate)},
      {"cuMemHostAlloc", address_of(allocate_mapped)},
      {"cuMemFreeHost", address_of(free_mapped)},
      {"cuStreamIsCapturing", address_of([](CUstream stream, CUstreamCaptureStatus* status) {
         return give(status, stream != nullptr && stream == state().capturing);
       })},
      {"cuStreamSynchronize", address_of([] { return count(state().host_waits); })},
      {"cuStreamWaitEvent", address_of([] { return count(state().stream_waits); })},
      {"cuMemAllocFromPoolAsync", address_of(allocate)},
  };
  const auto found = functions.find(name);
  return found != functions.end() ? found->second : address_of([] { return CUDA_SUCCESS; });
}

}  // namespace

Launched last_launch() { return launched; }
CUcontext current_context() { return stack[top]; }
void set_current_context(CUcontext context) { stack[top] = context; }
CUcontext primary_context(int gpu) { return &contexts.at(gpu); }
CUstream stream_on(int gpu) { return &streams.at(gpu); }

State& state() {
  static State instance;
  return instance;
}

}  // namespace kiln::test::fake_driver

// By name too, as that is how NVRTC would call it.
[[gnu::visibility("default")]] CUresult cuInit(unsigned flags) {  // NOLINT(readability-*)
  return kiln::test::fake_driver::init(flags);
}

// From the environment, so that a test can set it for another program.
[[gnu::visibility("default")]] CUresult cuDriverGetVersion(int* version) {  // NOLINT(readability-*)
  const char* const given = std::getenv("FAKE_DRIVER_VERSION");
  *version = given != nullptr ? std::stoi(given) : CUDA_VERSION;
  return CUDA_SUCCESS;
}

[[gnu::visibility("default")]] CUresult cuGetProcAddress(  // NOLINT(readability-*)
    const char* name, void** function, int, cuuint64_t, CUdriverProcAddressQueryResult*) {
  *function = kiln::test::fake_driver::find(name);
  return CUDA_SUCCESS;
}
