#pragma once

#include <cstdint>
#include <memory>

#include "runtime/host/host_blas.h"
#include "runtime/host/host_compiler.h"
#include "runtime/target/device.h"

namespace kiln::runtime {

// This machine's cores, standing in for a GPU. Every method finishes its work before it returns.
class HostDevice : public Device {
 public:
  // A seed other than 0 shuffles the order in which threads run. Throws KILN_UNAVAILABLE.
  explicit HostDevice(std::uint64_t order_seed = 0);

  DLDevice id() const override { return {kDLCPU, 0}; }
  std::string name() const override;
  const codegen::DeviceProfile& profile() const override { return profile_; }
  const Compiler& compiler() const override { return compiler_; }
  std::unique_ptr<Kernel> load(const codegen::KernelSpec& spec, std::string_view binary) override;
  device::TensorMap tensor_map(void* data, std::span<const device::MatrixGrid::Axis> axes,
                               int box_rows) const override;
  const OpenedBlas& open_blas() override { return blas_; }
  device::Fault* fault_word() override { return &fault_word_; }
  void* acquire_scratch(std::size_t bytes, Stream stream) override;
  void release_scratch(void* scratch, Stream stream) noexcept override;
  Buffer allocate(std::size_t bytes) override;
  void copy(void* to, const void* from, std::size_t bytes, Stream stream) override;
  void zero(void* address, std::size_t bytes, Stream stream) override;
  void synchronize(Stream /*stream*/) override {}

 private:
  std::uint64_t order_seed_;
  codegen::DeviceProfile profile_;
  HostCompiler compiler_;
  device::Fault fault_word_{};
  OpenedBlas blas_{std::make_unique<HostBlas>(), ""};
};

}  // namespace kiln::runtime
