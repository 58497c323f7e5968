// Reductions and normalisations of one group of elements, as a dense library would do them. A test
// gathers each group from its segment.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace kiln::reference {

struct Reduced {
  double value;
  std::int64_t index;            // Of a minimum or maximum, or -1.
  std::vector<double> gradient;  // Of the value. Ties share it.
};

// `op` is sum, mean, var, prod, min, max, any or all.
Reduced reduce(std::string_view op, const std::vector<double>& x, double correction);

struct Normalized {
  std::vector<double> out;  // Before any weight and bias.
  double mean;
  double rstd;
};

// `op` is softmax, log_softmax, layer_norm or rms_norm.
Normalized normalize(std::string_view op, const std::vector<double>& x, double eps);

// The upstream gradient times the Jacobian, which is written in terms of the result.
std::vector<double> normalize_backward(std::string_view op, const Normalized& result,
                                       const std::vector<double>& upstream);

}  // namespace kiln::reference
