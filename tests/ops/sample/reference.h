#pragma once

#include <cstdint>
#include <vector>

namespace kiln::reference {

struct Truncation {
  double temperature = 1;
  std::int64_t top_k = 0;
  double top_p = 1;
  double min_p = 0;
};

struct Distribution {
  std::vector<int> ranking;  // Of the classes that are not at -inf, best first.
  std::vector<double> log_probs;
  double lse;
  std::vector<double> chances;  // Of being drawn.
};

Distribution distribution_of(const std::vector<double>& logits, const Truncation& truncation);

// How many standard deviations Pearson's statistic lies above its mean. Classes that are expected
// fewer than ten times are pooled.
double chi_squared_excess(const std::vector<double>& counts, const std::vector<double>& chances);

}  // namespace kiln::reference
