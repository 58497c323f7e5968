#include "tools/tuner/comparison.h"

#include <algorithm>
#include <cmath>

#include "tools/bench/gpu.h"

namespace kiln::tuner {
namespace {

// Less than this does not carry over to other data, or to another card of the model.
constexpr double kMinNoise = 0.01;

// For normal noise, a median's standard error is this times the median deviation, over sqrt(n).
constexpr double kErrorPerDeviation = 1.86;
constexpr double kStandardErrors = 3;

// A timer's resolution may make a time 0.
constexpr double kShortestMicroseconds = 1e-3;

constexpr std::size_t kMessageLength = 400;

}  // namespace

void require_working_default(Measurer& measurer) {
  try {
    measurer.check({}, /*in_full=*/false);
    measurer.time({Settings()}, 1);
  } catch (const Failure& failure) {
    throw Failure(failure.outcome(),
                  std::string("the default itself goes wrong: ") + failure.what() +
                      (failure.outcome() == Outcome::kHung ? "; is the timeout too short?" : ""));
  }
}

runtime::Trial trial_after(const Settings& config, const Failure& failure) {
  return {.config = config,
          .outcome = failure.outcome(),
          .message = std::string(failure.what()).substr(0, kMessageLength)};
}

double Comparison::Runner::noise() const {
  std::vector<double> deviations = ratios;
  for (double& deviation : deviations) deviation = std::abs(deviation - trial.relative);
  return std::max(kMinNoise, kStandardErrors * kErrorPerDeviation * bench::median(deviations) /
                                 std::sqrt(ratios.size()));
}

void Comparison::enter(const Settings& config) {
  try {
    measurer_.check(config, /*in_full=*/false);
    runners_.push_back({.trial = {.config = config}});
  } catch (const Failure& failure) {
    require_working_default(measurer_);
    runners_.push_back({.trial = trial_after(config, failure), .is_running = false});
  }
}

void Comparison::run(int rounds) {
  std::vector<Runner*> running;
  for (Runner& runner : runners_) {
    if (runner.is_running) running.push_back(&runner);
  }
  try {
    run_together(running, rounds);
  } catch (const Failure& failure) {
    if (running.empty()) throw;  // It was the default's.
    require_working_default(measurer_);
    find_culprits(running, rounds, failure);
  }
}

void Comparison::find_culprits(const std::vector<Runner*>& runners, int rounds,
                               const Failure& shared) {
  const auto blame = [](Runner& runner, const Failure& failure) {
    runner = {.trial = trial_after(runner.trial.config, failure), .is_running = false};
  };
  for (Runner* runner : runners) {
    try {
      run_together({runner}, rounds);
    } catch (const Failure& own) {
      require_working_default(measurer_);
      blame(*runner, own);
    }
  }
  // A kernel that faults only now and then must not win, so if none does so again, all are out.
  if (shared.outcome() == Outcome::kFailed || !std::ranges::all_of(runners, &Runner::is_running))
    return;
  for (Runner* runner : runners)
    blame(*runner, {shared.outcome(), std::string("it or another of its heat: ") + shared.what()});
}

void Comparison::run_together(const std::vector<Runner*>& runners, int rounds) {
  std::vector<Settings> configs(1 + runners.size());
  for (std::size_t i = 0; i < runners.size(); ++i) configs[1 + i] = runners[i]->trial.config;
  const Samples samples = measurer_.time(configs, rounds);
  default_times_.insert(default_times_.end(), samples[0].begin(), samples[0].end());
  for (std::size_t i = 0; i < runners.size(); ++i) {
    Runner& runner = *runners[i];
    for (int round = 0; round < rounds; ++round) {
      runner.ratios.push_back(std::max(kShortestMicroseconds, samples[1 + i][round]) /
                              std::max(kShortestMicroseconds, samples[0][round]));
    }
    runner.trial.relative = bench::median(runner.ratios);
    runner.trial.rounds += rounds;
  }
}

void Comparison::drop_slower_than(double relative) {
  for (Runner& runner : runners_) {
    if (runner.is_running && std::ranges::min(runner.ratios) > relative) runner.is_running = false;
  }
}

bool Comparison::has_runners() const { return std::ranges::any_of(runners_, &Runner::is_running); }

double Comparison::best_relative() const {
  double best = 1;
  for (const Runner& runner : runners_) {
    if (runner.is_running) best = std::min(best, runner.trial.relative);
  }
  return best;
}

}  // namespace kiln::tuner
