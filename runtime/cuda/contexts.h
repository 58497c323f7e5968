#pragma once

#include <cstdint>

#include "runtime/cuda/driver.h"
#include "runtime/support/once_map.h"
#include "runtime/target/device.h"

namespace kiln::runtime {

// Decides which context a call runs in.
class Contexts {
 public:
  struct Context {
    CUcontext handle;
    std::uint64_t id;  // Unlike a handle, never used again.
  };

  // The stream's context. A default stream means the current one if that is on GPU `ordinal`, and
  // otherwise that GPU's primary context, which is the CUDA runtime's and so PyTorch's.
  Context find(int ordinal, Stream stream);

 private:
  class Primary {
   public:
    explicit Primary(int ordinal);
    Primary(const Primary&) = delete;
    Primary& operator=(const Primary&) = delete;
    ~Primary();

    CUcontext handle() const { return handle_; }

   private:
    int ordinal_;
    CUcontext handle_ = nullptr;
  };

  OnceMap<int, Primary> primaries_;
};

}  // namespace kiln::runtime
