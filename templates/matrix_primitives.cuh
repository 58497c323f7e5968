// The primitives that only matrix products need, apart so that other kernels do not parse them.
#pragma once

#include "templates/primitives.cuh"

#ifdef KILN_HOST
#include "templates/host/box_copy.cuh"
#include "templates/host/warp_matrix.cuh"
#include "templates/host/warpgroup.cuh"
#else
#include "templates/device/box_copy.cuh"
#include "templates/device/warp_matrix.cuh"
#include "templates/device/warpgroup.cuh"
#endif
