#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

namespace kiln::reference {

// Matrices are row-major. An empty vector is an argument that was not passed.
struct CrossEntropyInput {
  std::size_t rows = 0;
  std::size_t classes = 0;
  std::vector<double> logits = {};
  std::vector<std::int64_t> target = {};
  std::vector<double> probabilities = {};
  std::vector<double> weight = {};
  std::vector<double> temperature = {};  // For each row, as are the next three.
  std::vector<double> grad_output = {};
  std::vector<double> grad_lse = {};
  std::vector<double> grad_entropy = {};
  std::vector<std::int64_t> given_classes = {};  // As many for each row. -1 is padding.
  std::vector<double> grad_given = {};           // For each of those.
  bool token_scaling = false;
  bool mean = true;
  std::int64_t ignore_index = -100;
  double label_smoothing = 0;
  double z_loss = 0;
  std::optional<double> softcap = {};
  std::optional<double> divisor = {};
};

struct CrossEntropyOutput {
  double loss = 0;
  std::vector<double> row_loss;
  std::vector<double> lse;
  std::vector<double> entropy;
  std::vector<double> mean_logit;
  std::vector<double> log_sum_sq_probs;
  std::vector<std::int64_t> argmax;
  std::vector<std::int64_t> rank;
  std::vector<double> log_probs;
  std::vector<double> grad;
  std::vector<double>
      grad_terms;  // The size of what is subtracted in grad, which bounds its error.
};

CrossEntropyOutput cross_entropy(const CrossEntropyInput& input);

// A row's k classes with the highest logits, best first and lowest first among equals.
std::vector<std::int64_t> top_classes(const CrossEntropyInput& input, std::size_t row,
                                      std::size_t k);

}  // namespace kiln::reference
