// Tuning every problem of a manifest into a table.
#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/prewarm/manifest.h"
#include "tools/tuner/builder.h"
#include "tools/tuner/measurer.h"

namespace kiln::tuner {

// One of several equal shares of a manifest's problems, counted from 1.
struct Shard {
  int number = 1;
  int count = 1;

  static Shard parse(std::string_view text);  // Such as "2/8".
};

struct Job {
  int line;
  Subject subject;
  codegen::AnyProblem problem;  // The subject's part.
  std::string obstacle;         // Why the subject has no example, if it has none.

  std::string name() const { return subject.name(); }
};

// Each problem that the manifest's calls pose, once. The shares depend on the manifest alone.
std::vector<Job> jobs_of(const runtime::Manifest& manifest, Shard shard = {});

enum class Ending : std::uint8_t {
  kImproved,
  kDefault,     // Nothing beat it.
  kUnfinished,  // The budget ran out.
  kSkipped,     // It has no choices, or no example.
  kFailed,      // Its default does not run, or its entry is of no use.
};

constexpr auto names_of(Ending /*tag*/) {
  return std::to_array<std::string_view>(
      {"improved", "default", "unfinished", "skipped", "failed"});
}

struct Result {
  Ending ending;
  std::string message;
  runtime::TuningEntry entry = {};  // It has no trials if the search has not begun.
};

struct Sweep {
  Measurer& measurer;
  Compile compile;
  unsigned jobs;
  std::filesystem::path table;
  std::function<bool()> budget_is_spent;

  // `done` counts the jobs that need no more work, and `share` is that of the one in hand.
  std::function<void(std::size_t done, double share)> on_progress;
  std::function<void(const Job&, const Result&)> on_result;

  // Gives an entry its date and versions, each time that it is saved.
  std::function<void(runtime::TuningEntry&)> stamp = [](runtime::TuningEntry&) {};

  // Goes on from what the table holds, and saves to it after each heat. Jobs that have a stale
  // winner come first.
  void run(const std::vector<Job>& all) const;
};

// What an entry has found, as a sentence.
std::string summary_of(const runtime::TuningEntry& entry);

}  // namespace kiln::tuner
