#include "tools/tuner/search.h"

#include <algorithm>
#include <array>
#include <utility>

#include "runtime/support/error.h"
#include "tools/bench/gpu.h"
#include "tools/tuner/candidates.h"
#include "tools/tuner/comparison.h"

namespace kiln::tuner {
namespace {

using runtime::Trial;

constexpr std::size_t kHeatSize = 8;
constexpr std::size_t kFinalists = 3;
constexpr int kFinalRounds = 31;

// After each leg of a heat, only those within `slack` of the best so far go on.
struct Leg {
  int rounds;
  double slack;
};

constexpr std::array kLegs = {Leg{3, 1.10}, Leg{4, 1.03}, Leg{8, 1}};

class Search {
 public:
  Search(const codegen::AnyProblem& problem, runtime::TuningEntry& entry, const SearchTools& tools)
      : candidates_(problem, entry.gpu.profile), entry_(entry), tools_(tools) {}

  void run() {
    require_working_default(tools_.measurer);
    const bool is_complete = try_groups();
    hold_final();
    const Ceiling ceiling = tools_.measurer.ceiling();
    entry_.ceiling = ceiling.name;
    entry_.ceiling_microseconds = ceiling.microseconds;
    entry_.finished = is_complete;
    tools_.save(entry_, share_);
  }

 private:
  // The path depends on the recorded trials alone, so a resumed search retraces it.
  bool try_groups() {
    const codegen::TuningSpace& space = candidates_.default_plan().space;
    std::vector<Candidate> former;
    for (const Settings& winner : tools_.former_winners) {
      for (Candidate& one : candidates_.around(winner, {})) former.push_back(std::move(one));
    }
    if (!try_all(former, 0, 0)) return false;
    const double share = 1.0 / (space.size() + 1);
    for (std::size_t group = 0; group < space.size(); ++group) {
      if (!try_all(candidates_.around(best_.config, space[group]), (group + 1) * share, share))
        return false;
    }
    return true;
  }

  // They are `share` of the search, of which `done` is done after them.
  bool try_all(const std::vector<Candidate>& all, double done, double share) {
    std::vector<Candidate> untried = all;
    std::erase_if(untried, [&](const Candidate& one) { return find(one.config) != nullptr; });
    for (const Candidate& candidate : untried) tools_.builder.need(candidate.plan);
    for (std::size_t first = 0; first < untried.size(); first += kHeatSize) {
      if (std::exchange(has_run_, true) && tools_.must_stop()) return false;
      const std::size_t end = std::min(untried.size(), first + kHeatSize);
      hold_heat(untried, first, end);
      share_ = done - share * static_cast<double>(untried.size() - end) / all.size();
      tools_.save(entry_, share_);
    }
    for (const Candidate& candidate : all) {
      const Trial& trial = *find(candidate.config);
      if (trial.outcome == Outcome::kTimed && trial.relative < best_.relative) best_ = trial;
    }
    return true;
  }

  void hold_heat(const std::vector<Candidate>& candidates, std::size_t first, std::size_t end) {
    Comparison comparison(tools_.measurer);
    for (std::size_t i = first; i < end; ++i) {
      try {
        tools_.builder.wait_for(candidates[i].plan);
      } catch (const runtime::Error& error) {
        if (error.status() != KILN_COMPILE_FAILED) throw;
        record(trial_after(candidates[i].config, {Outcome::kFailed, error.what()}));
        continue;
      }
      comparison.enter(candidates[i].config);
    }
    const std::vector<Trial> earlier = leaders();
    const double to_beat = earlier.empty() ? 1 : earlier[0].relative;
    for (const Leg& leg : kLegs) {
      if (!comparison.has_runners()) break;
      comparison.run(leg.rounds);
      comparison.drop_slower_than(leg.slack * std::min(to_beat, comparison.best_relative()));
    }
    for (const Comparison::Runner& runner : comparison.runners()) record(runner.trial);
  }

  // The best of many trials is partly the luckiest, so only fresh rounds count here.
  void hold_final() {
    while (!try_final()) continue;
  }

  // Returns false if a finalist has had a failure, and so has left its place to another.
  bool try_final() {
    Comparison comparison(tools_.measurer);
    for (const Trial& leader : leaders()) comparison.enter(leader.config);
    comparison.run(kFinalRounds);
    std::vector<Comparison::Runner> runners = comparison.runners();
    for (const Comparison::Runner& runner : runners) {
      if (!runner.is_running) record(runner.trial);
    }
    if (!std::ranges::all_of(runners, &Comparison::Runner::is_running)) return false;

    std::ranges::sort(runners, {},
                      [](const Comparison::Runner& one) { return one.trial.relative; });
    const auto winner = std::ranges::find_if(runners, [](const Comparison::Runner& one) {
      return one.trial.relative < 1 - one.noise();
    });
    const bool has_winner = winner != runners.end();
    try {
      if (has_winner) tools_.measurer.check(winner->trial.config, /*in_full=*/true);
    } catch (const Failure& failure) {
      require_working_default(tools_.measurer);
      record(trial_after(winner->trial.config, failure));
      return false;
    }
    entry_.default_microseconds = bench::median(comparison.default_times());
    entry_.config = has_winner ? winner->trial.config : Settings();
    entry_.microseconds = entry_.default_microseconds * (has_winner ? winner->trial.relative : 1);
    entry_.noise = has_winner ? winner->noise() : runners.empty() ? 0 : runners[0].noise();
    return true;
  }

  // The few fastest among those that seemed faster than the default.
  std::vector<Trial> leaders() const {
    std::vector<Trial> trials = entry_.trials;
    std::erase_if(trials, [](const Trial& trial) {
      return trial.outcome != Outcome::kTimed || trial.relative >= 1;
    });
    std::ranges::stable_sort(trials, {}, &Trial::relative);
    trials.resize(std::min(trials.size(), kFinalists));
    return trials;
  }

  Trial* find(const Settings& config) const {
    const auto found = std::ranges::find(entry_.trials, config, &Trial::config);
    return found != entry_.trials.end() ? &*found : nullptr;
  }

  void record(const Trial& trial) {
    Trial* const earlier = find(trial.config);
    (earlier != nullptr ? *earlier : entry_.trials.emplace_back()) = trial;
  }

  Candidates candidates_;
  runtime::TuningEntry& entry_;
  const SearchTools& tools_;
  Trial best_ = {.config = {}, .relative = 1};
  bool has_run_ = false;
  double share_ = 0;
};

}  // namespace

void search(const codegen::AnyProblem& problem, runtime::TuningEntry& entry,
            const SearchTools& tools) {
  Search(problem, entry, tools).run();
}

void expect_candidates(const codegen::AnyProblem& problem, const runtime::TuningEntry& entry,
                       Builder& builder) {
  Candidates candidates(problem, entry.gpu.profile);
  builder.expect(candidates.default_plan());
  for (const codegen::Choices& group : candidates.default_plan().space) {
    for (const Candidate& candidate : candidates.around({}, group)) {
      if (std::ranges::count(entry.trials, candidate.config, &Trial::config) == 0)
        builder.expect(candidate.plan);
    }
  }
}

}  // namespace kiln::tuner
