#pragma once

#include <cstddef>
#include <optional>
#include <vector>

namespace kiln::reference {

struct DivergenceHead {
  std::size_t features = 0;
  std::vector<double> input = {};       // [rows, features]
  std::vector<double> classifier = {};  // [classes, features]
  std::vector<double> bias = {};        // [classes], or empty.
  double logit_scale = 1;
  std::optional<double> softcap = {};
};

struct RowDivergence {
  double loss = 0;
  double entropy = 0;
  std::vector<double> gradient;  // By the student's logits, before their scale.
  std::vector<double> terms;     // The size of what is subtracted in each, which bounds its error.
};

RowDivergence row_divergence(const DivergenceHead& student, const DivergenceHead& teacher,
                             std::size_t row, double beta, double temperature);

}  // namespace kiln::reference
