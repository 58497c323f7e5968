#include "tools/tuner/winners.h"

#include <stdexcept>

#include "runtime/tuning/tuning.h"
#include "tools/tuner/subject.h"

namespace kiln::tuner {
namespace {

using runtime::TuningEntry;

bool is_usable(const TuningEntry& entry) {
  try {
    const codegen::AnyProblem problem =
        Subject::from_example(entry.example.empty() ? entry.problem : entry.example).problem();
    return runtime::version_of(problem, entry.gpu.profile) == entry.kernels &&
           runtime::refusal_of(entry, problem).empty();
  } catch (const std::invalid_argument&) {
    return false;
  }
}

}  // namespace

runtime::TuningTable winners_of(const runtime::TuningTable& entries) {
  // Merged first, while one entry's trials can still discredit another's winner.
  runtime::TuningTable winners;
  runtime::merge(winners, entries);
  std::erase_if(winners,
                [](const TuningEntry& entry) { return entry.config.empty() || !is_usable(entry); });
  for (TuningEntry& entry : winners) {
    entry.trials.clear();
    entry.ceiling.clear();
    entry.ceiling_microseconds = 0;
  }
  return winners;
}

}  // namespace kiln::tuner
