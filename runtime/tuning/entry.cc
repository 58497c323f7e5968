#include "runtime/tuning/entry.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <map>
#include <set>
#include <span>
#include <tuple>
#include <utility>

#include "runtime/cache/source_digest.h"

namespace kiln::runtime {
namespace {

bool is_further(const TuningEntry& a, const TuningEntry& b) {
  if (a.finished != b.finished) return a.finished;
  if (a.has_had_final() != b.has_had_final()) return a.has_had_final();
  if (!a.finished) return a.trials.size() > b.trials.size();
  return a.date > b.date;
}

auto subject_of(const TuningEntry& entry) {
  return std::tie(entry.kernels, entry.problem, entry.gpu.name, entry.gpu.profile);
}

// Without its final, an entry is one that the next sweep takes up again.
void withdraw_bad_winners(std::span<TuningEntry* const> rivals) {
  std::set<codegen::Settings> bad;
  for (const TuningEntry* entry : rivals) {
    for (const Trial& trial : entry->trials) {
      if (trial.outcome != Outcome::kTimed) bad.insert(trial.config);
    }
  }
  for (TuningEntry* entry : rivals) {
    if (!bad.contains(entry->config)) continue;
    entry->finished = false;
    entry->config.clear();
    entry->microseconds = entry->default_microseconds = entry->noise = 0;
  }
}

// A failure counts whatever the example, and outweighs a time. A time holds for its example alone.
void add_trials(TuningEntry& kept, std::span<TuningEntry* const> others) {
  if (others.empty()) return;
  std::map<codegen::Settings, std::size_t> places;
  for (std::size_t i = 0; i < kept.trials.size(); ++i) places.emplace(kept.trials[i].config, i);
  for (const TuningEntry* other : others) {
    const bool is_comparable = other->example == kept.example;
    for (const Trial& trial : other->trials) {
      const bool is_failure = trial.outcome != Outcome::kTimed;
      if (!is_failure && !is_comparable) continue;
      const auto [place, is_new] = places.try_emplace(trial.config, kept.trials.size());
      if (is_new) {
        kept.trials.push_back(trial);
      } else if (is_failure && kept.trials[place->second].outcome == Outcome::kTimed) {
        kept.trials[place->second] = trial;
      }
    }
  }
}

// They have one subject. Of two that are as far and as late, the second wins.
TuningEntry merged(std::vector<TuningEntry*> rivals) {
  withdraw_bad_winners(rivals);
  auto furthest = rivals.begin();
  for (auto rival = furthest; rival != rivals.end(); ++rival) {
    if (!is_further(**furthest, **rival)) furthest = rival;
  }
  TuningEntry kept = std::move(**furthest);
  rivals.erase(furthest);
  add_trials(kept, rivals);
  return kept;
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
  return a.name == b.name && a.profile == b.profile;
}

bool TuningEntry::has_subject_of(const TuningEntry& other) const {
  return subject_of(*this) == subject_of(other);
}

std::string version_of(const codegen::Plan& plan, const codegen::DeviceProfile& profile) {
  constexpr std::size_t kDigits = 16;
  std::string text;
  const codegen::SourceFiles* files = nullptr;  // A plan that has any has one kernel.
  for (const codegen::Launch& launch : plan.launches) {
    files = launch.kernel.files.get();
    const std::array grid = {launch.kernel.cluster, launch.blocks_per_group, launch.rows_per_group,
                             launch.fewest_rows, launch.overlaps_previous ? 1 : 0};
    text += emit_source(launch.kernel) + numbers_in(grid) + numbers_in(launch.tiles) +
            numbers_in(launch.chunks) + (files != nullptr ? '"' + launch.grid + '"' : "");
  }
  return SourceDigests::for_arch(profile.arch).of(text, files).hex().substr(0, kDigits);
}

std::string version_of(const codegen::AnyProblem& problem, const codegen::DeviceProfile& profile) {
  return version_of(problem.plan(profile, {}), profile);
}

std::vector<std::size_t> merge(TuningTable& table, TuningTable entries) {
  std::map<decltype(subject_of(table[0])), std::size_t> places;
  for (std::size_t i = 0; i < table.size(); ++i) places.emplace(subject_of(table[i]), i);
  std::map<std::size_t, std::vector<TuningEntry*>> rivals;
  std::size_t size = table.size();
  for (TuningEntry& entry : entries) {
    const auto [place, is_new] = places.try_emplace(subject_of(entry), size);
    if (is_new) ++size;
    rivals[place->second].push_back(&entry);
  }

  std::vector<std::size_t> changed;
  for (auto& [index, group] : rivals) {
    if (index < table.size()) {
      group.insert(group.begin(), &table[index]);
      table[index] = merged(std::move(group));
    } else {
      table.push_back(merged(std::move(group)));
    }
    changed.push_back(index);
  }
  return changed;
}

}  // namespace kiln::runtime
