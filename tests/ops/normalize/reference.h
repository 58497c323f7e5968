#pragma once

#include <span>
#include <vector>

namespace kiln::reference {

using Row = std::span<const double>;

// One row's results, before any weight or bias. `g` is the gradient of `y`.
struct Normalized {
  std::vector<double> y;
  std::vector<double> grad_input;
};

// The gradient starts from `stored`, which is y as it was rounded.
Normalized softmax(Row x, Row g, Row stored, bool is_log);

Normalized norm(Row x, Row g, double eps, bool is_centred);

}  // namespace kiln::reference
