// Elementary functions. Those of the C library, such as sinf and erff, are built into the compiler;
// the host's version of this file lists the ones that kernels may use.
#pragma once

#include "templates/device/kernel.cuh"

namespace kiln::device {

// Within 1 ulp. Subnormals count as 0.
KILN_DEVICE float fast_reciprocal(float x) {
  float result;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

// Within a relative 2^-11.
KILN_DEVICE float fast_tanh(float x) {
  float result;
  asm("tanh.approx.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

// Unlike fmax(), these give NaN if either is NaN.
KILN_DEVICE float maximum(float a, float b) {
  float result;
  asm("max.NaN.f32 %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));
  return result;
}

KILN_DEVICE float minimum(float a, float b) {
  float result;
  asm("min.NaN.f32 %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));
  return result;
}

}  // namespace kiln::device
