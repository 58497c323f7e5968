// primitives.cuh plus the elementary functions, which only generated expressions need.
#pragma once

#include "templates/primitives.cuh"

#ifdef KILN_HOST
#include "templates/host/elementary.cuh"
#else
#include "templates/device/elementary.cuh"
#endif
