// The search for one problem's best configuration.
#pragma once

#include <functional>
#include <vector>

#include "codegen/any_problem.h"
#include "tools/tuner/builder.h"
#include "tools/tuner/measurer.h"

namespace kiln::tuner {

struct SearchTools {
  Measurer& measurer;  // With the problem posed.
  Builder& builder;

  // Called whenever the entry has changed, with the share of the search that is done.
  std::function<void(const runtime::TuningEntry&, double share)> save;

  // Asked between heats. The first heat always runs, so that every search gets further.
  std::function<bool()> must_stop;

  // The winners from before the kernels changed. They are timed first, as they often win again.
  std::vector<codegen::Settings> former_winners = {};
};

// Tries each group of the space around the best so far, passing over the trials that `entry` has
// already. Then, also if it had to stop, it names the winner of a final among the best. It
// throws Failure if the default has one, and then saves nothing of the heat in hand.
void search(const codegen::AnyProblem& problem, runtime::TuningEntry& entry,
            const SearchTools& tools);

// Has the builder expect what that search will try if the default stays the best.
void expect_candidates(const codegen::AnyProblem& problem, const runtime::TuningEntry& entry,
                       Builder& builder);

}  // namespace kiln::tuner
