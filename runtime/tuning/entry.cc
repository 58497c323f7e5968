#include "runtime/tuning/entry.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <utility>

#include "runtime/cache/recipe.h"

namespace kiln::runtime {
namespace {

bool is_further(const TuningEntry& a, const TuningEntry& b) {
  if (a.finished != b.finished) return a.finished;
  if (a.has_had_final() != b.has_had_final()) return a.has_had_final();
  if (!a.finished) return a.trials.size() > b.trials.size();
  return a.microseconds * b.default_microseconds < b.microseconds * a.default_microseconds;
}

// Without its final, the entry is one that the next sweep takes up again.
void withdraw_bad_winner(TuningEntry& entry, const std::vector<Trial>& trials) {
  const auto discredits = [&](const Trial& trial) {
    return trial.outcome != Outcome::kTimed && trial.config == entry.config;
  };
  if (std::ranges::none_of(trials, discredits)) return;
  entry.finished = false;
  entry.config.clear();
  entry.microseconds = entry.default_microseconds = entry.noise = 0;
}

// A mishap counts whatever the example, and outweighs a time. A time holds for its example alone.
void add_trials(TuningEntry& kept, const TuningEntry& other) {
  for (const Trial& trial : other.trials) {
    const bool is_mishap = trial.outcome != Outcome::kTimed;
    const auto same = std::ranges::find(kept.trials, trial.config, &Trial::config);
    if (same == kept.trials.end()) {
      if (is_mishap || kept.example == other.example) kept.trials.push_back(trial);
    } else if (is_mishap && same->outcome == Outcome::kTimed) {
      *same = trial;
    }
  }
}

// Of a struct of ints, so that a member that it gains counts too.
template <class Ints>
std::string numbers_in(const Ints& ints) {
  static_assert(std::has_unique_object_representations_v<Ints>);
  using Numbers = std::array<int, sizeof(Ints) / sizeof(int)>;
  return fmt::format("{}\n", fmt::join(std::bit_cast<Numbers>(ints), " "));
}

}  // namespace

bool is_same_model(const codegen::DeviceModel& a, const codegen::DeviceModel& b) {
  return a.name == b.name && settings_of(a.profile) == settings_of(b.profile);
}

bool TuningEntry::has_subject_of(const TuningEntry& other) const {
  return kernels == other.kernels && problem == other.problem && is_same_model(gpu, other.gpu);
}

std::string version_of(const codegen::Plan& plan) {
  constexpr std::size_t kDigits = 16;
  std::string text;
  for (const codegen::Launch& launch : plan.launches) {
    const std::array grid = {launch.kernel.cluster, launch.blocks_per_group, launch.rows_per_group,
                             launch.fewest_rows, launch.overlaps_previous ? 1 : 0};
    text += emit_source(launch.kernel) + numbers_in(grid) + numbers_in(launch.tiles) +
            numbers_in(launch.pieces);
  }
  return digest_of_source(text, codegen::embedded_headers()).hex().substr(0, kDigits);
}

std::size_t merge(TuningTable& table, TuningEntry entry) {
  withdraw_bad_winner(entry, entry.trials);
  const auto kept = std::ranges::find_if(
      table, [&](const TuningEntry& other) { return other.has_subject_of(entry); });
  if (kept == table.end()) {
    table.push_back(std::move(entry));
    return table.size() - 1;
  }
  withdraw_bad_winner(entry, kept->trials);
  withdraw_bad_winner(*kept, entry.trials);
  if (!is_further(*kept, entry)) std::swap(*kept, entry);
  add_trials(*kept, entry);
  return kept - table.begin();
}

}  // namespace kiln::runtime
