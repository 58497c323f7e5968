// A libcuda.so.1 with two GPUs that run nothing. It checks what a real driver would: that a
// function is launched in its own context, with shared memory that was reserved there.
#pragma once

#include <cuda.h>

#include <atomic>
#include <cstddef>

#pragma GCC visibility push(default)
namespace kiln::test::fake_driver {

struct Launched {
  int gpu = -1;
  std::size_t cubin_hash = 0;
  unsigned cluster = 1;
};

// This thread's.
Launched last_launch();
CUcontext current_context();
void set_current_context(CUcontext context);

CUcontext primary_context(int gpu);
CUstream stream_on(int gpu);

struct State {
  std::atomic<bool> initialised = false;
  std::atomic<int> loaded_libraries = 0;
  std::atomic<int> multiprocessors = 132;
  std::atomic<unsigned> largest_cluster = 16;
  std::atomic<void*> mapped_memory = nullptr;  // The latest.
  std::atomic<CUstream> capturing = nullptr;
  std::atomic<int> host_waits = 0;
  std::atomic<int> stream_waits = 0;
};

State& state();

}  // namespace kiln::test::fake_driver
#pragma GCC visibility pop
