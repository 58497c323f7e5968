#include "tests/ops/jagged_attention/reference.h"

#include <algorithm>
#include <cmath>
#include <vector>

namespace kiln::reference {
namespace {

double log_sum_exp(const std::vector<Score>& scores, double sink) {
  double top = sink;
  for (const Score& score : scores) top = std::max(top, score.value);
  if (top == -HUGE_VAL) return top;
  double sum = std::exp(sink - top);
  for (const Score& score : scores) sum += std::exp(score.value - top);
  return top + std::log(sum);
}

}  // namespace

Attended attend(const Attention& attention) {
  const Matrix products = attention.query * attention.key.transposed();
  const Matrix grad_weights = attention.grad_output * attention.value.transposed();
  const std::int64_t keys = products.columns;
  Matrix weights(products.rows, keys);
  Matrix grad_scores = weights;
  Matrix grad_products = weights;
  Matrix lse(products.rows, 1);
  Sum grad_sink;
  for (std::int64_t i = 0; i < products.rows; ++i) {
    std::vector<Score> scores(keys);
    for (std::int64_t j = 0; j < keys; ++j)
      scores[j] = attention.modify(i, j, products(i, j).value * attention.scale);
    const double log_sum = log_sum_exp(scores, attention.sink);
    lse(i, 0) = {log_sum, 1 + std::abs(log_sum)};

    Sum mean;  // Of the weights' gradients, under the softmax.
    for (std::int64_t j = 0; j < keys; ++j) {
      const double x = scores[j].value;
      if (x == -HUGE_VAL) continue;
      const double sigmoid = 1 / (1 + std::exp(-x));
      const double factor = scores[j].dropout_factor * attention.output_scale;
      weights(i, j) = factor * (attention.is_softmax ? std::exp(x - log_sum) : x * sigmoid);
      mean += weights(i, j) * grad_weights(i, j);
    }
    if (attention.sink != -HUGE_VAL)
      grad_sink += (attention.grad_lse(i, 0) - mean) * std::exp(attention.sink - log_sum);
    for (std::int64_t j = 0; j < keys; ++j) {
      const double x = scores[j].value;
      if (x == -HUGE_VAL) continue;
      const double sigmoid = 1 / (1 + std::exp(-x));
      const Sum upstream = grad_weights(i, j) * (scores[j].dropout_factor * attention.output_scale);
      grad_scores(i, j) = attention.is_softmax
                              ? (upstream - mean + attention.grad_lse(i, 0)) * std::exp(x - log_sum)
                              : upstream * (Sum(sigmoid) + x * sigmoid * (1 - sigmoid));
      grad_products(i, j) = grad_scores(i, j) * (scores[j].derivative * attention.scale);
    }
  }
  return {weights * attention.value,
          lse,
          grad_products * attention.key,
          grad_products.transposed() * attention.query,
          weights.transposed() * attention.grad_output,
          grad_scores,
          grad_sink};
}

}  // namespace kiln::reference
