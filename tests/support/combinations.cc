#include "tests/support/combinations.h"

#include <algorithm>
#include <cstdlib>
#include <random>
#include <set>

namespace kiln::test {
namespace {

using codegen::Settings;

constexpr std::size_t kDraws = 6000;
constexpr std::size_t kMaxValues = 256;

// A case, with each of its values numbered among those of all fields.
struct Candidate {
  Settings settings;
  std::vector<std::size_t> values;

  // A value alone is its pair with itself.
  template <class Visit>
  void for_each_pair(Cover cover, Visit visit) const {
    for (std::size_t i = 0; i < values.size(); ++i) {
      for (std::size_t j = cover == Cover::kPairs ? 0 : i; j <= i; ++j)
        visit(values[i] * kMaxValues + values[j]);
    }
  }
};

std::vector<Candidate> draw_candidates(const Factors& factors, const Allowed& allowed,
                                       std::size_t draws) {
  std::mt19937 random(1);
  std::set<std::vector<std::size_t>> seen;
  std::vector<Candidate> candidates;
  for (std::size_t draw = 0; draw < draws; ++draw) {
    Candidate candidate;
    std::size_t earlier_values = 0;
    for (const auto& [name, values] : factors) {
      const std::size_t choice = random() % values.size();
      if (!values[choice].empty()) candidate.settings[name] = values[choice];
      candidate.values.push_back(earlier_values + choice);
      earlier_values += values.size();
    }
    if (seen.insert(candidate.values).second && allowed(candidate.settings))
      candidates.push_back(candidate);
  }
  return candidates;
}

}  // namespace

std::size_t sweep_size() {
  const char* size = std::getenv("KILN_TEST_SWEEP");
  return size != nullptr ? std::stoul(size) : 0;
}

std::vector<Settings> covering_cases(const Factors& factors, const Allowed& allowed, Cover cover) {
  const std::vector<Candidate> candidates = draw_candidates(factors, allowed, kDraws);
  std::vector<char> covered(kMaxValues * kMaxValues);
  std::vector<Settings> cases;
  while (true) {
    const Candidate* best = nullptr;
    std::size_t most = 0;
    for (const Candidate& candidate : candidates) {
      std::size_t gain = 0;
      candidate.for_each_pair(cover,
                              [&](std::size_t pair) { gain += covered.at(pair) == 0 ? 1 : 0; });
      if (gain > most) best = &candidate;
      most = std::max(most, gain);
    }
    if (best == nullptr) break;
    best->for_each_pair(cover, [&](std::size_t pair) { covered[pair] = 1; });
    cases.push_back(best->settings);
  }
  const std::size_t wanted = cases.size() + sweep_size();
  for (const Candidate& candidate : draw_candidates(factors, allowed, 64 * sweep_size())) {
    if (cases.size() < wanted) cases.push_back(candidate.settings);
  }
  return cases;
}

}  // namespace kiln::test
