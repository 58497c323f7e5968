// The boundary between kernels and targets. Kernels include this file and no CUDA header, so the
// same source runs on a GPU and on the host.
#pragma once

#ifdef KILN_HOST
#include "templates/host/primitives.cuh"
#else
#include "templates/device/barrier.cuh"
#include "templates/device/cluster.cuh"
#include "templates/device/kernel.cuh"
#include "templates/device/math.cuh"
#include "templates/device/memory.cuh"
#include "templates/device/warp.cuh"
#endif
