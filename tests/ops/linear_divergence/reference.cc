#include "tests/ops/linear_divergence/reference.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace kiln::reference {
namespace {

struct Distribution {
  std::vector<double> probabilities;
  std::vector<double> slopes;  // Of z in the logit.
};

Distribution softmax_of(const DivergenceHead& head, std::size_t row, double temperature) {
  Distribution result;
  std::vector<double>& z = result.probabilities;
  const double* input = &head.input[row * head.features];
  for (std::size_t j = 0; j < head.classifier.size() / head.features; ++j) {
    const double logit =
        head.logit_scale * std::inner_product(input, input + head.features,
                                              &head.classifier[j * head.features],
                                              head.bias.empty() ? 0 : head.bias[j]);
    const bool is_capped = head.softcap && logit != -INFINITY;
    const double tanh = is_capped ? std::tanh(logit / *head.softcap) : 0;
    z.push_back((is_capped ? *head.softcap * tanh : logit) / temperature);
    result.slopes.push_back((1 - tanh * tanh) * head.logit_scale / temperature);
  }
  const double max = std::ranges::max(z);
  for (double& value : z) value = std::exp(value - max);
  const double sum = std::accumulate(z.begin(), z.end(), 0.0);
  for (double& value : z) value /= sum;
  return result;
}

double relative_entropy(double a, double b) { return a == 0 ? 0 : a * std::log(a / b); }

}  // namespace

RowDivergence row_divergence(const DivergenceHead& student, const DivergenceHead& teacher,
                             std::size_t row, double beta, double temperature) {
  const auto [p, slopes] = softmax_of(student, row, temperature);
  const std::vector<double> q = softmax_of(teacher, row, temperature).probabilities;
  RowDivergence result;
  // p times the loss's derivative by p, less any constant, which the softmax's Jacobian removes.
  std::vector<double> by_log_p;
  for (std::size_t j = 0; j < p.size(); ++j) {
    const double m = (1 - beta) * p[j] + beta * q[j];
    if (beta == 0) {
      result.loss += relative_entropy(q[j], p[j]);
      by_log_p.push_back(-q[j]);
    } else if (beta == 1) {
      by_log_p.push_back(relative_entropy(p[j], q[j]));
      result.loss += by_log_p.back();
    } else {
      by_log_p.push_back((1 - beta) * relative_entropy(p[j], m));
      result.loss += by_log_p.back() + beta * relative_entropy(q[j], m);
    }
    result.entropy -= relative_entropy(p[j], 1);
  }
  const double total = std::accumulate(by_log_p.begin(), by_log_p.end(), 0.0);
  for (std::size_t j = 0; j < p.size(); ++j) {
    result.gradient.push_back((by_log_p[j] - p[j] * total) * slopes[j]);
    result.terms.push_back((std::abs(by_log_p[j]) + p[j] * (1 + std::abs(total))) *
                           student.logit_scale / temperature);
  }
  return result;
}

}  // namespace kiln::reference
