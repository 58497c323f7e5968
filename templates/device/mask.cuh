// Bit masks.
#pragma once

#include "templates/device/kernel.cuh"

namespace kiln::device {

// Sets a bit, which must be clear, if `holds`. Given a run of `mask |= holds << bit`, ptxas would
// move several predicates into the mask at once (P2R), and in CUDA 12 it can lose or misplace some.
KILN_DEVICE void set_bit_if(u32& mask, int bit, bool holds) {
  asm("{ .reg .pred p; setp.ne.u32 p, %1, 0; @p xor.b32 %0, %0, %2; }"
      : "+r"(mask)
      : "r"(u32{holds}), "r"(1U << bit));
}

}  // namespace kiln::device
