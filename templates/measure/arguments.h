// Arguments of the benchmark support kernels. Shared by host and device code.
#pragma once

#include "templates/common/types.h"

namespace kiln::device {

struct EmptyArguments {
  void* unused;
};

struct FlushArguments {
  const Bits<kWidestAccess>* zeros;
  u32* never_written;
};

struct FillArguments {
  void* data;
  u64 count;
  u64 seed;
  float scale;
};

}  // namespace kiln::device
