#include "tests/ops/cross_entropy/reference.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>
#include <utility>

namespace kiln::reference {
namespace {

using Input = CrossEntropyInput;

double or_one(const std::vector<double>& values, std::size_t i) {
  return values.empty() ? 1 : values[i];
}

bool is_ignored(const Input& input, std::size_t row) {
  return !input.target.empty() && input.target[row] == input.ignore_index;
}

std::span<const double> logits_of(const Input& input, std::size_t row) {
  return std::span(input.logits).subspan(row * input.classes, input.classes);
}

// The weight of -ln p in a row's loss.
double target_weight(const Input& input, std::size_t row, std::size_t column) {
  if (input.target.empty() && input.probabilities.empty()) return 0;
  const double share = input.target.empty() ? input.probabilities[row * input.classes + column]
                       : input.target[row] == static_cast<std::int64_t>(column) ? 1
                                                                                : 0;
  const double uniform = 1 / static_cast<double>(input.classes);
  return or_one(input.weight, column) *
         ((1 - input.label_smoothing) * share + input.label_smoothing * uniform);
}

struct Divisors {
  double loss = 1;
  double z_loss = 1;
};

Divisors divisors_of(const Input& input) {
  if (!input.mean) return {};
  if (input.divisor) return {*input.divisor, *input.divisor};
  Divisors sums{0, 0};
  for (std::size_t row = 0; row < input.rows; ++row) {
    if (is_ignored(input, row)) continue;
    sums.loss += input.target.empty() ? 1 : or_one(input.weight, input.target[row]);
    sums.z_loss += 1;
  }
  return sums;
}

// Fills in the row's lse, log_probs and entropy. Returns the slope of each z in its logit.
std::vector<double> softmax_row(const Input& input, std::size_t row, CrossEntropyOutput& output) {
  const double temperature = or_one(input.temperature, row);
  std::vector<double> z;
  std::vector<double> slopes;
  for (const double logit : logits_of(input, row)) {
    const bool capped = input.softcap && logit != -INFINITY;
    const double tanh = capped ? std::tanh(logit / *input.softcap) : 0;
    z.push_back((capped ? *input.softcap * tanh : logit) / temperature);
    slopes.push_back(input.softcap && !capped ? 0 : 1 - tanh * tanh);
  }
  const double max = *std::ranges::max_element(z);
  double sum = 0;
  for (const double value : z) sum += std::exp(value - max);
  output.lse[row] = max + std::log(sum);
  double squares = 0;
  for (std::size_t j = 0; j < input.classes; ++j) {
    const double log_p = z[j] - max - std::log(sum);
    output.log_probs[row * input.classes + j] = log_p;
    if (log_p != -INFINITY) output.entropy[row] -= std::exp(log_p) * log_p;
    output.mean_logit[row] += z[j] / static_cast<double>(input.classes);
    squares += std::exp(2 * log_p);
  }
  output.log_sum_sq_probs[row] = std::log(squares);
  return slopes;
}

void differentiate_row(const Input& input, std::size_t row, double upstream, double mass,
                       const Divisors& divisors, const std::vector<double>& slopes,
                       CrossEntropyOutput& output) {
  const double of_lse = input.grad_lse.empty() ? 0 : input.grad_lse[row];
  const double of_entropy = input.grad_entropy.empty() ? 0 : input.grad_entropy[row];
  const double temperature = or_one(input.temperature, row);
  for (std::size_t j = 0, i = row * input.classes; j < input.classes; ++j, ++i) {
    const double p = std::exp(output.log_probs[i]);
    for (const double term : {upstream / divisors.loss * mass * p,
                              -upstream / divisors.loss * target_weight(input, row, j),
                              upstream / divisors.z_loss * 2 * input.z_loss * output.lse[row] * p,
                              of_lse * p, p == 0 ? 0 : -of_entropy * p * output.log_probs[i],
                              -of_entropy * p * output.entropy[row]}) {
      output.grad[i] += term / temperature * slopes[j];
      output.grad_terms[i] += std::abs(term) / temperature;
    }
  }
}

void differentiate_given(const Input& input, std::size_t row, const std::vector<double>& slopes,
                         CrossEntropyOutput& output) {
  const std::size_t count = input.grad_given.size() / input.rows;
  for (std::size_t k = row * count; k < (row + 1) * count; ++k) {
    if (input.given_classes[k] == -1) continue;
    const double upstream = input.grad_given[k] / or_one(input.temperature, row);
    for (std::size_t j = 0, i = row * input.classes; j < input.classes; ++j, ++i) {
      const double own = std::cmp_equal(input.given_classes[k], j) ? 1 : 0;
      const double p = std::exp(output.log_probs[i]);
      output.grad[i] += upstream * (own - p) * slopes[j];
      output.grad_terms[i] += std::abs(upstream) * (own + p);
    }
  }
}

}  // namespace

CrossEntropyOutput cross_entropy(const Input& input) {
  CrossEntropyOutput output;
  output.row_loss = output.lse = output.entropy = std::vector<double>(input.rows);
  output.mean_logit = output.log_sum_sq_probs = output.lse;
  output.log_probs = output.grad = output.grad_terms = std::vector<double>(input.logits.size());
  output.argmax.assign(input.rows, -1);
  output.rank.assign(input.rows, 0);
  const Divisors divisors = divisors_of(input);
  double total = 0;
  double z_total = 0;
  for (std::size_t row = 0; row < input.rows; ++row) {
    const std::vector<double> slopes = softmax_row(input, row, output);
    if (is_ignored(input, row)) continue;
    const std::span<const double> logits = logits_of(input, row);
    output.argmax[row] = std::ranges::max_element(logits) - logits.begin();
    if (!input.target.empty()) {
      output.rank[row] = 1 + std::ranges::count_if(
                                 logits, [&](double x) { return x > logits[input.target[row]]; });
    }

    const std::size_t first = row * input.classes;
    double mass = 0;
    double loss = 0;
    for (std::size_t j = 0; j < input.classes; ++j) {
      const double q = target_weight(input, row, j);
      mass += q;
      if (q != 0) loss -= q * output.log_probs[first + j];
    }
    const double token_scale =
        input.token_scaling ? std::exp(output.log_probs[first + input.target[row]]) : 1;
    const double z_loss = token_scale * input.z_loss * output.lse[row] * output.lse[row];
    loss *= token_scale;
    output.row_loss[row] = loss + z_loss;
    total += loss;
    z_total += z_loss;

    differentiate_row(input, row, token_scale * or_one(input.grad_output, row), mass, divisors,
                      slopes, output);
    differentiate_given(input, row, slopes, output);
  }
  output.loss = total / divisors.loss + z_total / divisors.z_loss;
  return output;
}

std::vector<std::int64_t> top_classes(const Input& input, std::size_t row, std::size_t k) {
  const std::span<const double> logits = logits_of(input, row);
  std::vector<std::int64_t> order(input.classes);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order,
                           [&](std::int64_t a, std::int64_t b) { return logits[a] > logits[b]; });
  order.resize(k);
  return order;
}

}  // namespace kiln::reference
