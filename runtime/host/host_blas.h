#pragma once

#include "runtime/target/blas.h"

namespace kiln::runtime {

// Plain loops in the place of cuBLAS, so that its route can be tested with no GPU.
class HostBlas : public Blas {
 public:
  void multiply(const BlasGemm& gemm, Stream stream) const override;
};

}  // namespace kiln::runtime
