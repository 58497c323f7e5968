// SiLU and its derivative, for attention whose weights are silu(score) with no softmax, as in HSTU.
#pragma once

#include "templates/expression/functions.cuh"

namespace kiln::device {

KILN_DEVICE float fast_sigmoid(float x) { return fast_reciprocal(1 + fast_exp(-x)); }

// A score of -inf is masked, and gives 0 here and in the derivative.
KILN_DEVICE float silu(float x) { return weighted(fast_sigmoid(x), x); }

KILN_DEVICE float silu_derivative(float x) {
  const float sigmoid = fast_sigmoid(x);
  return multiply_add(silu(x), 1 - sigmoid, sigmoid);
}

}  // namespace kiln::device
