// Attention in one head of one segment, with its whole matrix of scores.
#pragma once

#include <cstdint>
#include <functional>

#include "tests/segments/matrix.h"

namespace kiln::reference {

struct Score {
  double value;  // -inf if it is masked.
  double derivative = 1;
  double dropout_factor = 1;
};

struct Attention {
  Matrix query;
  Matrix key;
  Matrix value;
  Matrix grad_output;
  Matrix grad_lse;  // One column, like lse.
  double scale;
  double output_scale;
  bool is_softmax;  // Or else SiLU.
  std::function<Score(std::int64_t query, std::int64_t key, double scaled)> modify;
  double sink;  // -inf for none.
};

struct Attended {
  Matrix out;
  Matrix lse;
  Matrix grad_query;
  Matrix grad_key;
  Matrix grad_value;
  Matrix grad_scores;  // Of the modified ones.
  Sum grad_sink;
};

Attended attend(const Attention& attention);

}  // namespace kiln::reference
