#pragma once

#include <vector>

#include "tools/tuner/measurer.h"

namespace kiln::tuner {

// Some candidates that are timed beside the default. Each time is taken relative to the default's
// in the same round, so that comparisons can be compared however the clock drifts between them.
class Comparison {
 public:
  struct Runner {
    runtime::Trial trial;
    std::vector<double> ratios = {};
    bool is_running = true;

    // The share of the default's time within which `trial.relative` could be chance.
    double noise() const;
  };

  explicit Comparison(Measurer& measurer) : measurer_(measurer) {}

  // It runs only if its output agrees with the default's.
  void enter(const Settings& config);

  // A runner with a failure is out, and the others go on. Both throw Failure if the default has
  // one.
  void run(int rounds);

  // Stops those whose best round took longer than this share of the default's time.
  void drop_slower_than(double relative);

  bool has_runners() const;
  double best_relative() const;  // At most 1, which is the default's.
  const std::vector<Runner>& runners() const { return runners_; }
  const std::vector<double>& default_times() const { return default_times_; }

 private:
  void run_together(const std::vector<Runner*>& runners, int rounds);
  void find_culprits(const std::vector<Runner*>& runners, int rounds, const Failure& shared);

  Measurer& measurer_;
  std::vector<Runner> runners_;
  std::vector<double> default_times_;
};

// Throws Failure unless the default passes what a candidate must. Otherwise a failure would say
// more about the machine or the timeout than about its candidate, and must not be held against
// that.
void require_working_default(Measurer& measurer);

runtime::Trial trial_after(const Settings& config, const Failure& failure);

}  // namespace kiln::tuner
