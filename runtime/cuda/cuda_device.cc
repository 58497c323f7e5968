#include "runtime/cuda/cuda_device.h"

#include <algorithm>
#include <array>
#include <bit>
#include <limits>
#include <new>

#include "runtime/cuda/cublas.h"
#include "runtime/cuda/cuda_kernel.h"

namespace kiln::runtime {
namespace {

CUdeviceptr address_of(const void* pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }
void* pointer_to(CUdeviceptr address) {
  return reinterpret_cast<void*>(address);
}  // NOLINT(performance-no-int-to-ptr)

int ordinal_of(const Driver& driver, CUcontext context) {
  const ContextScope scope(driver, context);
  CUdevice device = 0;
  driver.check(driver.cuCtxGetDevice(&device), "find a context's GPU");
  return device;
}

int attribute(const Driver& driver, int ordinal, CUdevice_attribute which) {
  int value = 0;
  driver.check(driver.cuDeviceGetAttribute(&value, which, ordinal), "query the GPU");
  return value;
}

// Unique over the life of the process, or 0 if nothing is allocated there.
unsigned long long allocation_id(const Driver& driver, CUdeviceptr address) {
  unsigned long long id = 0;
  driver.cuPointerGetAttribute(&id, CU_POINTER_ATTRIBUTE_BUFFER_ID, address);
  return id;
}

// The caller may destroy the context first, and the address may by then belong to someone else.
template <class Release>
Buffer owned(const Driver& driver, void* memory, Release release) {
  return {memory,
          [&driver, release, id = allocation_id(driver, address_of(memory))](void* pointer) {
            if (allocation_id(driver, address_of(pointer)) == id) release(pointer);
          }};
}

}  // namespace

codegen::DeviceProfile CudaDevice::profile_of(const Driver& driver, int ordinal) {
  const auto get = [&](CUdevice_attribute which) { return attribute(driver, ordinal, which); };
  const int capability = 10 * get(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                         get(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  if (capability < codegen::kOldestCapability) {
    throw Error(KILN_UNAVAILABLE,
                "this GPU is sm_" + std::to_string(capability) + ", but Kiln needs sm_80 or later");
  }
  return codegen::profile_for_gpu(capability, get(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
                                  get(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN));
}

CudaDevice::CudaDevice(const Driver& driver, CUcontext context)
    : driver_(driver),
      context_(context),
      ordinal_(ordinal_of(driver, context)),
      profile_(profile_of(driver, ordinal_)),
      compiler_(profile_.arch) {
  const ContextScope scope(driver, context);
  const RelaxedCaptureScope relaxed(driver);
  create_fault_word();
  if (attribute(driver, ordinal_, CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED) != 0)
    create_scratch_pool();
}

CudaDevice::~CudaDevice() {
  if (scratch_pool_ != nullptr) driver_.cuMemPoolDestroy(scratch_pool_);
}

// With unified addressing, kernels reach mapped memory by the host's own address.
void CudaDevice::create_fault_word() {
  void* word = nullptr;
  driver_.check(driver_.cuMemHostAlloc(&word, sizeof(device::Fault), CU_MEMHOSTALLOC_DEVICEMAP),
                "allocate the status word");
  fault_word_ = owned(driver_, new (word) device::Fault{}, driver_.cuMemFreeHost);
}

// The default pool gives its memory back at every synchronisation, and its settings are not ours.
void CudaDevice::create_scratch_pool() {
  CUmemPoolProps properties{};
  properties.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, ordinal_};
  driver_.check(driver_.cuMemPoolCreate(&scratch_pool_, &properties), "create a memory pool");
  cuuint64_t kept_bytes = std::numeric_limits<cuuint64_t>::max();
  driver_.check(
      driver_.cuMemPoolSetAttribute(scratch_pool_, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &kept_bytes),
      "configure a memory pool");
}

std::string CudaDevice::name() const {
  std::array<char, 256> name{};
  driver_.check(driver_.cuDeviceGetName(name.data(), name.size(), ordinal_), "query the GPU");
  return name.data();
}

std::unique_ptr<Kernel> CudaDevice::load(const codegen::KernelSpec& spec, std::string_view binary) {
  return std::make_unique<CudaKernel>(driver_, context_, spec, binary);
}

device::TensorMap CudaDevice::tensor_map(void* data, std::span<const device::MatrixGrid::Axis> axes,
                                         int box_rows) const {
  constexpr int kElementBytes = 2;
  std::array<cuuint64_t, device::kMaxMapAxes> extents{};
  std::array<cuuint64_t, device::kMaxMapAxes> strides{};
  for (std::size_t i = 0; const auto& axis : axes) {
    extents.at(i) = axis.extent;
    strides.at(i++) = axis.stride * kElementBytes;
  }
  const std::array<cuuint32_t, device::kMaxMapAxes> box = {
      device::kLineBytes / kElementBytes, static_cast<cuuint32_t>(box_rows), 1, 1, 1};
  const std::array<cuuint32_t, device::kMaxMapAxes> every_element = {1, 1, 1, 1, 1};
  const ContextScope scope(driver_, context_);
  CUtensorMap map;
  driver_.check(driver_.cuTensorMapEncodeTiled(
                    &map, CU_TENSOR_MAP_DATA_TYPE_UINT16, axes.size(), data, extents.data(),
                    &strides[1], box.data(), every_element.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
                    CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_256B,
                    CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
                "encode a TMA descriptor");
  return std::bit_cast<device::TensorMap>(map);
}

const Device::OpenedBlas& CudaDevice::open_blas() {
  const std::scoped_lock lock(blas_mutex_);
  if (blas_) return *blas_;
  // The status word lasts as long as the context.
  const auto word_id = [this] { return allocation_id(driver_, address_of(fault_word_.get())); };
  try {
    blas_ = {std::make_unique<Cublas>(driver_, context_,
                                      [word_id, id = word_id()] { return word_id() == id; }),
             ""};
  } catch (const Error& error) {
    if (error.status() != KILN_UNAVAILABLE) throw;
    blas_ = {nullptr, error.what()};
  }
  return *blas_;
}

void* CudaDevice::acquire_scratch(std::size_t bytes, Stream stream) {
  if (scratch_pool_ == nullptr) {
    throw Error(KILN_UNAVAILABLE, "this GPU has no stream-ordered allocator; pass a workspace");
  }
  const ContextScope scope(driver_, context_);
  const RelaxedCaptureScope relaxed(driver_);
  CUdeviceptr address = 0;
  driver_.check(driver_.cuMemAllocFromPoolAsync(&address, bytes, scratch_pool_,
                                                static_cast<CUstream>(stream)),
                "allocate a workspace");
  return pointer_to(address);
}

void CudaDevice::release_scratch(void* scratch, Stream stream) noexcept {
  try {
    const ContextScope scope(driver_, context_);
    const RelaxedCaptureScope relaxed(driver_);
    driver_.cuMemFreeAsync(address_of(scratch), static_cast<CUstream>(stream));
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the context is lost, as its next use
                            // reports.
  }
}

Buffer CudaDevice::allocate(std::size_t bytes) {
  const ContextScope scope(driver_, context_);
  CUdeviceptr address = 0;
  driver_.check(driver_.cuMemAlloc(&address, std::max<std::size_t>(bytes, 1)),
                "allocate device memory");
  return owned(driver_, pointer_to(address),
               [&driver = driver_](void* memory) { driver.cuMemFree(address_of(memory)); });
}

void CudaDevice::copy(void* to, const void* from, std::size_t bytes, Stream stream) {
  if (bytes == 0) return;
  const ContextScope scope(driver_, context_);
  driver_.check(
      driver_.cuMemcpyAsync(address_of(to), address_of(from), bytes, static_cast<CUstream>(stream)),
      "copy memory");
}

void CudaDevice::zero(void* address, std::size_t bytes, Stream stream) {
  const ContextScope scope(driver_, context_);
  driver_.check(
      driver_.cuMemsetD8Async(address_of(address), 0, bytes, static_cast<CUstream>(stream)),
      "clear memory");
}

void CudaDevice::synchronize(Stream stream) {
  const ContextScope scope(driver_, context_);
  driver_.check(driver_.cuStreamSynchronize(static_cast<CUstream>(stream)), "wait for the GPU");
}

bool CudaDevice::is_capturing(Stream stream) const {
  const ContextScope scope(driver_, context_);
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  const CUresult result = driver_.cuStreamIsCapturing(static_cast<CUstream>(stream), &status);
  // The default stream's answer while a stream that it synchronises with is capturing.
  if (result == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT) return false;
  driver_.check(result, "ask whether a stream is capturing");
  return status == CU_STREAM_CAPTURE_STATUS_ACTIVE;
}

// The driver keeps a destroyed event until it has served the waits that are queued on it.
void CudaDevice::wait_for_stream(Stream stream, Stream other) {
  const ContextScope scope(driver_, context_);
  CUevent event = nullptr;
  driver_.check(driver_.cuEventCreate(&event, CU_EVENT_DISABLE_TIMING), "create an event");
  const std::unique_ptr<CUevent_st, PFN_cuEventDestroy_v4000> owner(event, driver_.cuEventDestroy);
  driver_.check(driver_.cuEventRecord(event, static_cast<CUstream>(other)), "record an event");
  driver_.check(driver_.cuStreamWaitEvent(static_cast<CUstream>(stream), event, 0),
                "make a stream wait for another");
}

}  // namespace kiln::runtime
