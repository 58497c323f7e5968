// Bit masks.
#pragma once

#include "templates/host/kernel.cuh"

namespace kiln::device {

KILN_DEVICE void set_bit_if(u32& mask, int bit, bool holds) { mask ^= u32{holds} << bit; }

}  // namespace kiln::device
