#include "runtime/segments/example_batch.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>
#include <vector>

namespace kiln::runtime {

RandomInput ExampleBatch::offsets_to_describe() const {
  codegen::require(is_possible(),
                   "rows must be at least 2, segments at least 1, and largest from 0 to 100");
  return {
      "offsets", DType::kInt64, {segments + std::int64_t{1}}, RandomInput::Distribution::kGiven, 0};
}

RandomInput ExampleBatch::equal_offsets(std::int64_t length) const {
  std::vector<std::int64_t> starts(segments + std::size_t{1});
  for (std::size_t i = 1; i < starts.size(); ++i)
    starts[i] = std::min(rows, starts[i - 1] + length);
  return {"offsets", DType::kInt64, {std::ssize(starts)}, RandomInput::Distribution::kGiven,
          0,         starts};
}

// Lengths in the proportions of exp(N(5, 1)) clamped to 1..4096, as of users' histories.
RandomInput ExampleBatch::offsets() const {
  RandomInput input = offsets_to_describe();
  std::mt19937 random(1);
  std::lognormal_distribution<double> length(5, 1);
  std::vector<double> shares(segments);
  for (double& share : shares) share = std::clamp(length(random), 1.0, 4096.0);
  const double scale = (100 - largest) / std::reduce(shares.begin(), shares.end());
  for (double& share : shares) share *= scale;
  shares[shares.size() / 2] += largest;
  input.elements = {0};
  for (double percent = 0; const double share : shares)
    input.elements.push_back(std::llround((percent += share) / 100 * static_cast<double>(rows)));
  input.elements.back() = rows;
  return input;
}

}  // namespace kiln::runtime
