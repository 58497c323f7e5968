// primitives.cuh plus what packs the bools of a generated expression into a word.
#pragma once

#include "templates/primitives.cuh"

#ifdef KILN_HOST
#include "templates/host/mask.cuh"
#else
#include "templates/device/mask.cuh"
#endif
