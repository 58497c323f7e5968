#include "tests/ops/jagged_evaluate/reference.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace kiln::reference {
namespace {

using Vector = std::vector<double>;

double sum_of(const Vector& x) { return std::accumulate(x.begin(), x.end(), 0.0); }
double dot(const Vector& a, const Vector& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

template <class Function>
Vector mapped(Vector x, Function function) {
  std::ranges::transform(x, x.begin(), function);
  return x;
}

Reduced largest_of(const Vector& x, double sign) {
  Reduced result{-sign * INFINITY, -1, {}};
  for (std::size_t i = 0; i < x.size() && !std::isnan(result.value); ++i) {
    if (i == 0 || std::isnan(x[i]) || sign * x[i] > sign * result.value)
      result = {x[i], static_cast<std::int64_t>(i), {}};
  }
  const double ties = static_cast<double>(std::ranges::count(x, result.value));
  result.gradient = mapped(x, [&](double item) { return (item == result.value ? 1 : 0) / ties; });
  return result;
}

Reduced product_of(const Vector& x) {
  Reduced result{1, -1, Vector(x.size())};
  for (std::size_t i = 0; i < x.size(); result.value *= x[i++]) result.gradient[i] = result.value;
  double after = 1;
  for (std::size_t i = x.size(); i-- > 0; after *= x[i]) result.gradient[i] *= after;
  return result;
}

}  // namespace

Reduced reduce(std::string_view op, const Vector& x, double correction) {
  const auto n = static_cast<double>(x.size());
  const auto zeros = static_cast<double>(std::ranges::count(x, 0));
  const double mean = sum_of(x) / n;
  if (op == "sum") return {sum_of(x), -1, Vector(x.size(), 1)};
  if (op == "mean") return {mean, -1, Vector(x.size(), 1 / n)};
  if (op == "prod") return product_of(x);
  if (op == "min" || op == "max") return largest_of(x, op == "max" ? 1 : -1);
  if (op == "any") return {zeros < n ? 1.0 : 0.0, -1, {}};
  if (op == "all") return {zeros == 0 ? 1.0 : 0.0, -1, {}};
  const Vector centred = mapped(x, [&](double item) { return item - mean; });
  const double divisor = std::max(n - correction, 0.0);
  return {dot(centred, centred) / divisor, -1,
          mapped(centred, [&](double item) { return 2 * item / divisor; })};
}

Normalized normalize(std::string_view op, const Vector& x, double eps) {
  const auto n = static_cast<double>(x.size());
  if (op.ends_with("softmax")) {
    const double top = largest_of(x, 1).value;
    const double log_sum =
        std::log(sum_of(mapped(x, [&](double item) { return std::exp(item - top); })));
    const Vector logs = mapped(x, [&](double item) { return item - top - log_sum; });
    return {op == "softmax" ? mapped(logs, [](double item) { return std::exp(item); }) : logs, 0,
            1};
  }
  const double mean = op == "layer_norm" ? sum_of(x) / n : 0;
  const Vector centred = mapped(x, [&](double item) { return item - mean; });
  const double rstd = 1 / std::sqrt(dot(centred, centred) / n + eps);
  return {mapped(centred, [&](double item) { return item * rstd; }), mean, rstd};
}

Vector normalize_backward(std::string_view op, const Normalized& result, const Vector& upstream) {
  const Vector& y = result.out;
  const auto n = static_cast<double>(y.size());
  const double total = sum_of(upstream);
  const double along = dot(upstream, y);
  Vector gradient(y.size());
  for (std::size_t i = 0; i < y.size(); ++i) {
    if (op == "softmax") gradient[i] = y[i] * (upstream[i] - along);
    if (op == "log_softmax") gradient[i] = upstream[i] - std::exp(y[i]) * total;
    if (op == "layer_norm") gradient[i] = result.rstd * (upstream[i] - (total + y[i] * along) / n);
    if (op == "rms_norm") gradient[i] = result.rstd * (upstream[i] - y[i] * along / n);
  }
  return gradient;
}

}  // namespace kiln::reference
