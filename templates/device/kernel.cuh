// Entry points, thread indices and programmatic dependent launch (PDL). Grids and blocks have one
// dimension.
#pragma once

#include "templates/common/types.h"

#define KILN_DEVICE __device__ __forceinline__

// For cold code, where inlining would only cost compile time.
#define KILN_RARE __device__ __noinline__ inline

// Defines the entry point `name`, which passes its one argument to Kernel<Spec>::run.
#define KILN_KERNEL(name, Kernel, Spec)                                               \
  extern "C" __global__ void __launch_bounds__(Spec::kThreads, Spec::kResidentBlocks) \
      name(const __grid_constant__ Kernel<Spec>::Arguments arguments) {               \
    Kernel<Spec>::run(arguments);                                                     \
  }

namespace kiln::device {

KILN_DEVICE int thread_index() { return static_cast<int>(threadIdx.x); }
KILN_DEVICE u32 block_index() { return blockIdx.x; }
KILN_DEVICE void sync_block() { __syncthreads(); }

// Lets the stream's next kernel start early, if it was launched with PDL.
KILN_DEVICE void pdl_launch_dependents() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// A kernel launched with PDL calls this before it reads what its predecessor wrote.
KILN_DEVICE void pdl_wait() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

}  // namespace kiln::device
