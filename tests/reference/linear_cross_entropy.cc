#include "tests/reference/linear_cross_entropy.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace kiln::reference {
namespace {

Gradient zeros(std::size_t size) { return {std::vector<double>(size), std::vector<double>(size)}; }

void add_term(Gradient& gradient, std::size_t i, double value, double size, double factor) {
  gradient.values[i] += value * factor;
  gradient.terms[i] += size * std::abs(factor);
}

}  // namespace

std::size_t LinearCrossEntropyInput::row_of(std::size_t slot) const {
  const std::size_t kept = slot / positions;
  return kept / (sequence - shift) * sequence + kept % (sequence - shift);
}

LinearCrossEntropyOutput linear_cross_entropy(LinearCrossEntropyInput& input) {
  CrossEntropyInput& loss = input.loss;
  const std::size_t features = input.features;
  const auto is_ignored = [&](std::size_t slot) {
    return !loss.target.empty() && loss.target[slot] == loss.ignore_index;
  };
  // Calls visit(index of the logit, row of the input, row of the classifier) for each that counts.
  const auto for_each_logit = [&](auto visit) {
    for (std::size_t slot = 0; slot < loss.rows; ++slot) {
      for (std::size_t j = 0; j < loss.classes && !is_ignored(slot); ++j) {
        visit(slot * loss.classes + j, input.row_of(slot),
              j * input.positions + slot % input.positions);
      }
    }
  };
  loss.logits.assign(loss.rows * loss.classes, 0);
  for_each_logit([&](std::size_t i, std::size_t x, std::size_t w) {
    const double* row = &input.input[x * features];
    loss.logits[i] = std::inner_product(row, row + features, &input.classifier[w * features],
                                        input.bias.empty() ? 0 : input.bias[w]);
  });

  LinearCrossEntropyOutput output{cross_entropy(loss), zeros(input.input.size()),
                                  zeros(input.classifier.size()),
                                  zeros(loss.classes * input.positions)};
  for_each_logit([&](std::size_t i, std::size_t x, std::size_t w) {
    const double value = output.loss.grad[i];
    const double size = output.loss.grad_terms[i];
    add_term(output.bias, w, value, size, 1);
    for (std::size_t k = 0; k < features; ++k) {
      add_term(output.input, x * features + k, value, size, input.classifier[w * features + k]);
      add_term(output.classifier, w * features + k, value, size, input.input[x * features + k]);
    }
  });
  for (std::size_t slot = 0; slot < loss.rows; ++slot) {
    if (!is_ignored(slot)) continue;
    output.loss.lse[slot] = output.loss.entropy[slot] = 0;
    std::fill_n(&output.loss.log_probs[slot * loss.classes], loss.classes, 0);
  }
  return output;
}

}  // namespace kiln::reference
