#include "tools/tuner/race.h"

#include <algorithm>
#include <cmath>

#include "tools/bench/gpu.h"

namespace kiln::tuner {
namespace {

// Less than this does not carry over to other data, or to another card of the model.
constexpr double kLeastNoise = 0.01;

// For normal noise, a median's standard error is this times the median deviation, over sqrt(n).
constexpr double kErrorPerDeviation = 1.86;
constexpr double kStandardErrors = 3;

// A timer's resolution may make a time 0.
constexpr double kShortestMicroseconds = 1e-3;

constexpr std::size_t kMessageLength = 400;

}  // namespace

void require_working_default(Lab& lab) {
  try {
    lab.check({}, /*in_full=*/false);
    lab.time({Settings()}, 1);
  } catch (const Mishap& mishap) {
    throw Mishap(mishap.outcome(),
                 std::string("the default itself goes wrong: ") + mishap.what() +
                     (mishap.outcome() == Outcome::kHung ? "; is the timeout too short?" : ""));
  }
}

runtime::Trial trial_after(const Settings& config, const Mishap& mishap) {
  return {.config = config,
          .outcome = mishap.outcome(),
          .message = std::string(mishap.what()).substr(0, kMessageLength)};
}

double Race::Runner::noise() const {
  std::vector<double> deviations = ratios;
  for (double& deviation : deviations) deviation = std::abs(deviation - trial.relative);
  return std::max(kLeastNoise, kStandardErrors * kErrorPerDeviation * bench::median(deviations) /
                                   std::sqrt(ratios.size()));
}

void Race::enter(const Settings& config) {
  try {
    lab_.check(config, /*in_full=*/false);
    runners_.push_back({.trial = {.config = config}});
  } catch (const Mishap& mishap) {
    require_working_default(lab_);
    runners_.push_back({.trial = trial_after(config, mishap), .is_running = false});
  }
}

void Race::run(int rounds) {
  std::vector<Runner*> running;
  for (Runner& runner : runners_) {
    if (runner.is_running) running.push_back(&runner);
  }
  try {
    run_together(running, rounds);
  } catch (const Mishap& mishap) {
    if (running.empty()) throw;  // It was the default's.
    require_working_default(lab_);
    find_culprits(running, rounds, mishap);
  }
}

void Race::find_culprits(const std::vector<Runner*>& runners, int rounds, const Mishap& shared) {
  const auto blame = [](Runner& runner, const Mishap& mishap) {
    runner = {.trial = trial_after(runner.trial.config, mishap), .is_running = false};
  };
  for (Runner* runner : runners) {
    try {
      run_together({runner}, rounds);
    } catch (const Mishap& own) {
      require_working_default(lab_);
      blame(*runner, own);
    }
  }
  // A kernel that faults only now and then must not win, so if none does so again, all are out.
  if (shared.outcome() == Outcome::kFailed || !std::ranges::all_of(runners, &Runner::is_running))
    return;
  for (Runner* runner : runners)
    blame(*runner, {shared.outcome(), std::string("it or another of its heat: ") + shared.what()});
}

void Race::run_together(const std::vector<Runner*>& runners, int rounds) {
  std::vector<Settings> configs(1 + runners.size());
  for (std::size_t i = 0; i < runners.size(); ++i) configs[1 + i] = runners[i]->trial.config;
  const Samples samples = lab_.time(configs, rounds);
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

void Race::drop_slower_than(double relative) {
  for (Runner& runner : runners_) {
    if (runner.is_running && std::ranges::min(runner.ratios) > relative) runner.is_running = false;
  }
}

bool Race::has_runners() const { return std::ranges::any_of(runners_, &Runner::is_running); }

double Race::best_relative() const {
  double best = 1;
  for (const Runner& runner : runners_) {
    if (runner.is_running) best = std::min(best, runner.trial.relative);
  }
  return best;
}

}  // namespace kiln::tuner
