#include "../swiglu/elementwise.cuh"

__global__ void swiglu_backward(const T* gate, const T* up, const T* grad_out, T* grad_gate,
                                T* grad_up, long long count) {
  for_own_elements(count, [&]<int kCount>(long long first) {
    const auto g = kiln::load<kCount>(gate + first);
    const auto u = kiln::load<kCount>(up + first);
    const auto dy = kiln::load<kCount>(grad_out + first);
    kiln::Floats<kCount> dg;
    kiln::Floats<kCount> du;
    for (int i = 0; i < kCount; ++i) {
      const float s = sigmoid(g[i]);
      dg[i] = dy[i] * u[i] * s * (1 + g[i] * (1 - s));
      du[i] = dy[i] * g[i] * s;
    }
    kiln::store(grad_gate + first, dg);
    kiln::store(grad_up + first, du);
  });
}
