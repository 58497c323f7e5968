// One block's three GEMMs through cuBLAS, each followed by Kiln's epilogue where it needs one.
#pragma once

#include <span>

#include "codegen/ops/linear_cross_entropy/problem.h"
#include "runtime/core/runtime.h"
#include "runtime/core/tensor.h"
#include "runtime/gemm/launcher.h"
#include "templates/ops/linear_cross_entropy/arguments.h"

namespace kiln::runtime {

// Whether the problem would use cuBLAS, if that is installed, on the device that holds `input`.
// With no runtime, or no data, it answers for any device and leaves the driver alone.
bool may_use_blas(const codegen::LinearCrossEntropyProblem& problem, const Runtime* runtime,
                  const Tensor& input);

// Null unless the call should use it.
const Blas* blas_for(const codegen::LinearCrossEntropyProblem& problem, Runtime& runtime,
                     const Tensor& input, Stream stream);

struct LinearBlas {
  // `product` is scratch for some columns at a time, unless the block has room for its logits.
  void multiply_logits(int epilogue_role, const device::Matrix& product) const;
  void add_input_gradient(bool resumes) const;
  void add_classifier_gradient(const device::StoreArguments& store, codegen::DType out_dtype,
                               bool is_last) const;

  GemmLauncher& launcher;
  const Blas* blas;
  BlasGemm common;  // The type, the workspace and whether TF32 is allowed.
  const device::LinearArguments& block;
  device::Matrix classifier;
};

}  // namespace kiln::runtime
