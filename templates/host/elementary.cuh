// Elementary functions.
#pragma once

#include "templates/host/kernel.cuh"

extern "C" {
float expf(float), exp2f(float), logf(float), log2f(float), log10f(float), sqrtf(float);
float sinf(float), cosf(float), tanf(float), asinf(float), acosf(float), atanf(float);
float sinhf(float), coshf(float), asinhf(float), acoshf(float), atanhf(float);
float erff(float), erfcf(float), fabsf(float);
float floorf(float), ceilf(float), truncf(float), rintf(float);
float atan2f(float, float), hypotf(float, float), powf(float, float), fmodf(float, float);
float copysignf(float, float), nextafterf(float, float), frexpf(float, int*);
}

namespace kiln::device {

KILN_DEVICE float fast_reciprocal(float x) { return 1 / x; }
KILN_DEVICE float fast_tanh(float x) { return __builtin_tanhf(x); }

KILN_DEVICE float maximum(float a, float b) { return a > b || a != a ? a : b; }
KILN_DEVICE float minimum(float a, float b) { return a < b || a != a ? a : b; }

}  // namespace kiln::device
