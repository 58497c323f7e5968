// Comes between the entry point, which defines Launch, and a user's source. It makes the user's
// kernel a function for the entry point to call.
#pragma once

#undef __global__
#undef __launch_bounds__
#undef __grid_constant__
#define __global__ KILN_DEVICE
#define __launch_bounds__(...)
#define __grid_constant__

namespace kiln::device {

// A block is launched flat, as Kiln's own primitives need. Its warps are the same.
KILN_DEVICE uint3 thread_in_block() {
  constexpr u32 kX = Launch::kBlock[0];
  constexpr u32 kY = Launch::kBlock[1];
  const u32 thread = thread_index();
  if constexpr (kX == Launch::kThreads) return {thread, 0, 0};
  return {thread % kX, thread / kX % kY, thread / (kX * kY)};
}

KILN_DEVICE constexpr uint3 block_dimensions() {
  return {Launch::kBlock[0], Launch::kBlock[1], Launch::kBlock[2]};
}

}  // namespace kiln::device

#define threadIdx (::kiln::device::thread_in_block())
#define blockDim (::kiln::device::block_dimensions())

#ifdef KILN_HOST
// In CUDA, alignas may follow __shared__.
#define alignas(...) __align__(::kiln::device::host::alignment_of<__VA_ARGS__>())
#endif
