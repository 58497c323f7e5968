#pragma once

#include <memory>
#include <string_view>

#include "codegen/kernel_spec.h"
#include "runtime/cuda/driver.h"
#include "runtime/target/device.h"

namespace kiln::runtime {

// A cubin loaded into one context.
class CudaKernel : public Kernel {
 public:
  CudaKernel(const Driver& driver, CUcontext context, const codegen::KernelSpec& spec,
             std::string_view cubin);

  void launch(Grid grid, const void* arguments, Stream stream, bool overlap) const override;

 private:
  void load(const codegen::KernelSpec& spec, std::string_view cubin);
  void check_cluster_fits() const;

  const Driver& driver_;
  CUcontext context_;
  std::unique_ptr<CUlib_st, PFN_cuLibraryUnload_v12000> library_;
  CUfunction function_ = nullptr;
  unsigned threads_;
  unsigned cluster_;
  unsigned shared_bytes_;
};

}  // namespace kiln::runtime
