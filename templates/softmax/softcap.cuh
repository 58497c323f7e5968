// Logit soft-capping: z = cap * tanh(logit / cap), or the logit itself when kEnabled is false.
#pragma once

#include "templates/common/pack.cuh"

namespace kiln::device {

template <bool kEnabled>
class Softcap {
 public:
  KILN_DEVICE explicit Softcap(float cap) : cap_(cap), inverse_(kEnabled ? 1 / cap : 0) {}

  // A masked class stays masked, rather than rising to -cap.
  KILN_DEVICE float operator()(float logit) const {
    if constexpr (!kEnabled) return logit;
    const float capped = cap_ * hyperbolic_tangent(logit * inverse_);
    return logit == -infinity() ? logit : capped;
  }

  template <int kCount>
  KILN_DEVICE Floats<kCount> operator()(const Floats<kCount>& logits) const {
    return Floats<kCount>::generate([&](int i) { return (*this)(logits[i]); });
  }

  // The gradient of the logit, from z and the gradient of z.
  KILN_DEVICE float backward(float z, float gradient) const {
    if constexpr (!kEnabled) return gradient;
    const float ratio = fmax(z * inverse_, -1.0F);
    return gradient * multiply_add(-ratio, ratio, 1.0F);
  }

 private:
  float cap_;
  float inverse_;
};

}  // namespace kiln::device
