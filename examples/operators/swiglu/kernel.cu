#include "elementwise.cuh"

__global__ void swiglu(const T* gate, const T* up, T* out, long long count) {
  for_own_elements(count, [&]<int kCount>(long long first) {
    const auto g = kiln::load<kCount>(gate + first);
    auto y = kiln::load<kCount>(up + first);
    for (int i = 0; i < kCount; ++i) y[i] *= g[i] * sigmoid(g[i]);
    kiln::store(out + first, y);
  });
}
