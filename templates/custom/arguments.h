// What a user's kernel is launched with.
#pragma once

#include "templates/common/types.h"

namespace kiln::device {

inline constexpr int kMaxCustomArguments = 32;
inline constexpr int kMaxCustomTensors = 16;

struct CustomArguments {
  // One for each parameter, which has its first bytes. A GPU is given no more than those.
  u64 words[kMaxCustomArguments];

  // The host target checks each access against these.
  struct Extent {
    u64 start;
    u64 bytes;
  } tensors[kMaxCustomTensors];
};

}  // namespace kiln::device
