#include "tests/ops/sample/reference.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace kiln::reference {

Distribution distribution_of(const std::vector<double>& logits, const Truncation& truncation) {
  const double temperature = truncation.temperature == 0 ? 1 : truncation.temperature;
  Distribution result;
  for (int i = 0; i < std::ssize(logits); ++i) {
    if (logits[i] > -HUGE_VAL) result.ranking.push_back(i);
  }
  std::ranges::stable_sort(result.ranking, [&](int a, int b) { return logits[a] > logits[b]; });
  const double top = logits[result.ranking.front()] / temperature;
  double sum = 0;
  for (const double logit : logits) sum += std::exp(logit / temperature - top);
  result.lse = top + std::log(sum);
  for (const double logit : logits) result.log_probs.push_back(logit / temperature - result.lse);

  std::vector<double> kept;
  kept.reserve(result.ranking.size());
  for (const int number : result.ranking) kept.push_back(std::exp(result.log_probs[number]));
  const std::int64_t k = truncation.temperature == 0 ? 1 : truncation.top_k;
  if (k > 0 && k < std::ssize(kept)) kept.resize(k);
  if (truncation.top_p < 1) {
    const double wanted = truncation.top_p * std::reduce(kept.begin(), kept.end());
    std::size_t count = 1;
    for (double mass = kept.front(); count < kept.size() && mass < wanted; ++count)
      mass += kept[count];
    kept.resize(count);
  }
  while (kept.back() < truncation.min_p * kept.front()) kept.pop_back();
  const double mass = std::reduce(kept.begin(), kept.end());
  result.chances.resize(logits.size());
  for (std::size_t i = 0; i < kept.size(); ++i) result.chances[result.ranking[i]] = kept[i] / mass;
  return result;
}

double chi_squared_excess(const std::vector<double>& counts, const std::vector<double>& chances) {
  const double draws = std::reduce(counts.begin(), counts.end());
  double statistic = 0;
  double freedom = -1;
  double seen = 0;
  double expected = 0;
  for (std::size_t i = 0; i < counts.size(); ++i) {
    seen += counts[i];
    expected += draws * chances[i];
    if (expected < 10) continue;
    statistic += (seen - expected) * (seen - expected) / expected;
    ++freedom;
    seen = expected = 0;
  }
  if (freedom < 1) return 0;
  // Wilson and Hilferty's normal approximation.
  const double variance = 2 / (9 * freedom);
  return (std::cbrt(statistic / freedom) - 1 + variance) / std::sqrt(variance);
}

}  // namespace kiln::reference
