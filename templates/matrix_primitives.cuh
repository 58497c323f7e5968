// primitives.cuh plus mma, wgmma and TMA. They are separate so that kernels without a GEMM do not
// parse them.
#pragma once

#include "templates/primitives.cuh"

#ifdef KILN_HOST
#include "templates/host/bulk.cuh"
#include "templates/host/mma.cuh"
#include "templates/host/tma.cuh"
#include "templates/host/wgmma.cuh"
#else
#include "templates/device/bulk.cuh"
#include "templates/device/mma.cuh"
#include "templates/device/tma.cuh"
#include "templates/device/wgmma.cuh"
#endif
