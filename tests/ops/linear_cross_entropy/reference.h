#pragma once

#include <cstddef>
#include <vector>

#include "tests/ops/cross_entropy/reference.h"

namespace kiln::reference {

// A slot is a row that is not shifted out, at one of the classifier's positions.
struct LinearCrossEntropyInput {
  std::size_t rows = 0;
  std::size_t features = 0;
  std::size_t positions = 1;
  std::size_t sequence = 1;
  std::size_t shift = 0;
  std::vector<double> input = {};       // [rows, features]
  std::vector<double> classifier = {};  // [classes, positions, features]
  std::vector<double> bias = {};        // [classes, positions], or empty.

  double filter_eps = 0;  // It changes no gradient, and only says which terms may be dropped.

  // With a row for each slot, and its targets already shifted. Its logits are filled in.
  CrossEntropyInput loss = {};

  std::size_t row_of(std::size_t slot) const;
};

struct Gradient {
  std::vector<double> values;
  std::vector<double> terms;  // The sum of the sizes of each value's terms, which bounds its error.
  std::vector<double> droppable;  // The part of that from small probabilities of other classes.
};

struct LinearCrossEntropyOutput {
  CrossEntropyOutput loss;  // Where a slot is ignored, its per-slot outputs are 0.
  Gradient input;
  Gradient classifier;
  Gradient bias;
  std::vector<double> droppable_mass;  // Each class's, summed over the slots.
};

LinearCrossEntropyOutput linear_cross_entropy(LinearCrossEntropyInput& input);

}  // namespace kiln::reference
