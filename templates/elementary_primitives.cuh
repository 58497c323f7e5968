// The primitives, with the elementary functions. Only expressions need those.
#pragma once

#include "templates/primitives.cuh"

#ifdef KILN_HOST
#include "templates/host/elementary.cuh"
#else
#include "templates/device/elementary.cuh"
#endif
