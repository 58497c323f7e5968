#pragma once

#include <cstdint>
#include <memory>
#include <string_view>

#include "codegen/kernel_spec.h"
#include "runtime/host/jit/interface.h"
#include "runtime/target/device.h"

namespace kiln::runtime {

// An object linked into this process.
class HostKernel : public Kernel {
 public:
  HostKernel(codegen::KernelSpec spec, std::string_view object, std::uint64_t order_seed);

  // Returns when the kernel has ended. Throws KILN_DEVICE_ERROR if it breaks a rule of the GPU's.
  void launch(Grid grid, const void* arguments, Stream stream, bool overlap) const override;

 private:
  codegen::KernelSpec spec_;
  std::uint64_t order_seed_;
  std::unique_ptr<kiln_jit_module, decltype(kiln_jit::unload)> module_;
  void* function_ = nullptr;
};

}  // namespace kiln::runtime
