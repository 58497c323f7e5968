#include "tests/ops/linear_cross_entropy/reference.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

namespace kiln::reference {
namespace {

Gradient zeros(std::size_t size) {
  const std::vector<double> none(size);
  return {none, none, none};
}

// The gradient of one logit.
struct Term {
  double value;
  double size;
  bool droppable;
};

void add_term(Gradient& gradient, std::size_t i, const Term& term, double factor) {
  gradient.values[i] += term.value * factor;
  gradient.terms[i] += term.size * std::abs(factor);
  if (term.droppable) gradient.droppable[i] += term.size * std::abs(factor);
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

  LinearCrossEntropyOutput output{
      cross_entropy(loss), zeros(input.input.size()), zeros(input.classifier.size()),
      zeros(loss.classes * input.positions), std::vector<double>(loss.classes)};
  for_each_logit([&](std::size_t i, std::size_t x, std::size_t w) {
    const double p = std::exp(output.loss.log_probs[i]);
    const Term term{output.loss.grad[i], output.loss.grad_terms[i],
                    p < input.filter_eps &&
                        std::cmp_not_equal(loss.target[i / loss.classes], i % loss.classes)};
    if (term.droppable) output.droppable_mass[i % loss.classes] += p;
    add_term(output.bias, w, term, 1);
    for (std::size_t k = 0; k < features; ++k) {
      add_term(output.input, x * features + k, term, input.classifier[w * features + k]);
      add_term(output.classifier, w * features + k, term, input.input[x * features + k]);
    }
  });
  for (std::size_t slot = 0; slot < loss.rows; ++slot) {
    if (!is_ignored(slot)) continue;
    output.loss.lse[slot] = output.loss.entropy[slot] = 0;
    output.loss.mean_logit[slot] = output.loss.log_sum_sq_probs[slot] = 0;
    std::fill_n(&output.loss.log_probs[slot * loss.classes], loss.classes, 0);
  }
  return output;
}

}  // namespace kiln::reference
