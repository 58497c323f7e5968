#include "runtime/core/runtime.h"

#include <fmt/format.h>

#include <stdexcept>
#include <utility>

#include "runtime/cuda/contexts.h"
#include "runtime/cuda/cuda_device.h"
#include "runtime/host/host_device.h"

namespace kiln::runtime {

Runtime::Runtime(Options options)
    : services_(std::move(options)), contexts_(std::make_unique<Contexts>()) {}

// Background jobs use the devices' compilers.
Runtime::~Runtime() {
  if (services_.background) services_.background->stop();
}

void Runtime::wait_for_compiles() {
  if (services_.background) services_.background->wait();
}

Executor& Runtime::executor(DLDevice device, Stream stream) {
  if (device.device_type == kDLCPU) {
    return host_executor_.get(0, [&] {
      return make_executor(std::make_unique<HostDevice>(options().thread_order_seed));
    });
  }
  if (device.device_type != kDLCUDA && device.device_type != kDLCUDAManaged) {
    throw std::invalid_argument(fmt::format("the DLPack device type is {}, but must be CUDA or CPU",
                                            static_cast<int>(device.device_type)));
  }
  const Contexts::Context context = contexts_->find(device.device_id, stream);
  Executor& executor = cuda_executors_.get(context.id, [&] {
    return make_executor(std::make_unique<CudaDevice>(Driver::get(), context.handle));
  });
  if (const int ordinal = executor.device().id().device_id; ordinal != device.device_id) {
    throw std::invalid_argument(fmt::format(
        "the stream is on cuda:{}, but the tensors are on cuda:{}", ordinal, device.device_id));
  }
  return executor;
}

const codegen::DeviceProfile* Runtime::profile_of(DLDevice device) const {
  const bool is_host = device.device_type == kDLCPU;
  if (!is_host && (device.device_type != kDLCUDA || device.device_id < 0)) return nullptr;
  try {
    return &profiles_.get(is_host ? -1 : device.device_id, [&] {
      const codegen::DeviceProfile profile =
          is_host ? codegen::profile_for_arch("host")
                  : CudaDevice::profile_of(Driver::get(), device.device_id);
      return std::make_unique<codegen::DeviceProfile>(profile.with(options().gemm));
    });
  } catch (const Error&) {
    return nullptr;  // The call itself will say why.
  }
}

std::unique_ptr<Executor> Runtime::make_executor(std::unique_ptr<Device> device) {
  return std::make_unique<Executor>(std::move(device), services_);
}

}  // namespace kiln::runtime
