#include "tests/ops/normalize/reference.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace kiln::reference {
namespace {

double sum_of(Row values) { return std::accumulate(values.begin(), values.end(), 0.0); }
double dot(Row a, Row b) { return std::inner_product(a.begin(), a.end(), b.begin(), 0.0); }

}  // namespace

Normalized softmax(Row x, Row g, Row stored, bool is_log) {
  const double max = std::ranges::max(x);
  double sum = 0;
  for (const double each : x) sum += std::exp(each - max);
  const double total = is_log ? sum_of(g) : dot(g, stored);
  Normalized result;
  for (std::size_t i = 0; i < x.size(); ++i) {
    result.y.push_back(is_log ? x[i] - max - std::log(sum) : std::exp(x[i] - max) / sum);
    result.grad_input.push_back(is_log ? g[i] - std::exp(stored[i]) * total
                                       : stored[i] * (g[i] - total));
  }
  return result;
}

Normalized norm(Row x, Row g, double eps, bool is_centred) {
  const auto count = static_cast<double>(x.size());
  const double mean = is_centred ? sum_of(x) / count : 0;
  Normalized result;
  for (const double each : x) result.y.push_back(each - mean);
  const double deviation = std::sqrt(dot(result.y, result.y) / count + eps);
  for (double& each : result.y) each /= deviation;
  const double mean_g = is_centred ? sum_of(g) / count : 0;
  const double mean_gy = dot(g, result.y) / count;
  for (std::size_t i = 0; i < x.size(); ++i)
    result.grad_input.push_back((g[i] - mean_g - result.y[i] * mean_gy) / deviation);
  return result;
}

}  // namespace kiln::reference
