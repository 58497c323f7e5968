// What the forward and the backward kernel share.
#pragma once

#include <kiln/primitives.cuh>

using T = spec::dtype;

__device__ inline float sigmoid(float x) { return __fdividef(1, 1 + __expf(-x)); }

// Each thread has one vector. If the end cuts it short, its elements go one by one.
template <class Visit>
__device__ void for_own_elements(long long count, Visit visit) {
  long long first = (static_cast<long long>(blockIdx.x) * blockDim.x + threadIdx.x) * spec::vector;
  if (first + spec::vector <= count) return visit.template operator()<spec::vector>(first);
  for (; first < count; ++first) visit.template operator()<1>(first);
}
