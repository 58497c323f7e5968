// The primitives of templates/device/, file for file, for the host. They are described there.
#pragma once

#include "templates/host/barrier.cuh"
#include "templates/host/cluster.cuh"
#include "templates/host/kernel.cuh"
#include "templates/host/math.cuh"
#include "templates/host/memory.cuh"
#include "templates/host/warp.cuh"
