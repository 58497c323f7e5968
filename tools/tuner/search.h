// The search for one problem's best configuration.
#pragma once

#include <functional>

#include "tools/tuner/builder.h"
#include "tools/tuner/lab.h"

namespace kiln::tuner {

struct SearchTools {
  Lab& lab;  // With the problem posed.
  Compile compile;
  unsigned jobs;

  // Called whenever the entry has changed, with the share of the search that is done.
  std::function<void(const runtime::TuningEntry&, double share)> save;

  // Asked between heats. The first heat always runs, so that every search gets further.
  std::function<bool()> must_stop;
};

// Tries each group of the space around the best so far, passing over the trials that `entry` has
// already. Then, also if it had to stop, it names the winner of a final among the best.
void search(const codegen::AnyProblem& problem, runtime::TuningEntry& entry,
            const SearchTools& tools);

}  // namespace kiln::tuner
