#pragma once

#include <memory>
#include <mutex>
#include <optional>

#include "runtime/cuda/driver.h"
#include "runtime/cuda/nvrtc_compiler.h"
#include "runtime/target/device.h"

namespace kiln::runtime {

// One CUDA context. Each method enters it if it must, and leaves the caller's as it was.
class CudaDevice : public Device {
 public:
  CudaDevice(const Driver& driver, CUcontext context);
  CudaDevice(const CudaDevice&) = delete;
  CudaDevice& operator=(const CudaDevice&) = delete;
  ~CudaDevice() override;

  // It needs no context.
  static codegen::DeviceProfile profile_of(const Driver& driver, int ordinal);

  CUcontext context() const { return context_; }

  DLDevice id() const override { return {kDLCUDA, ordinal_}; }
  std::string name() const override;
  const codegen::DeviceProfile& profile() const override { return profile_; }
  const Compiler& compiler() const override { return compiler_; }
  std::unique_ptr<Kernel> load(const codegen::KernelSpec& spec, std::string_view binary) override;
  device::TensorMap tensor_map(void* data, std::span<const device::MatrixGrid::Axis> axes,
                               int box_rows) const override;
  const OpenedBlas& open_blas() override;
  device::Fault* fault_word() override { return static_cast<device::Fault*>(fault_word_.get()); }
  void* acquire_scratch(std::size_t bytes, Stream stream) override;
  void release_scratch(void* scratch, Stream stream) noexcept override;
  Buffer allocate(std::size_t bytes) override;
  void copy(void* to, const void* from, std::size_t bytes, Stream stream) override;
  void zero(void* address, std::size_t bytes, Stream stream) override;
  void synchronize(Stream stream) override;
  bool is_capturing(Stream stream) const override;
  void wait_for_stream(Stream stream, Stream other) override;

 private:
  void create_fault_word();
  void create_scratch_pool();

  const Driver& driver_;
  CUcontext context_;
  int ordinal_;
  codegen::DeviceProfile profile_;
  NvrtcCompiler compiler_;
  Buffer fault_word_;
  CUmemoryPool scratch_pool_ = nullptr;  // Null if the device has no stream-ordered allocator.
  std::mutex blas_mutex_;
  std::optional<OpenedBlas> blas_;
};

}  // namespace kiln::runtime
