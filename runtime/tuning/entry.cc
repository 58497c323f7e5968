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
  if (!a.finished) return a.trials.size() > b.trials.size();
  return a.microseconds * b.default_microseconds < b.microseconds * a.default_microseconds;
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

void merge(TuningTable& table, TuningEntry entry) {
  const auto kept = std::ranges::find_if(
      table, [&](const TuningEntry& other) { return other.has_subject_of(entry); });
  if (kept == table.end()) return table.push_back(std::move(entry));
  if (!is_further(*kept, entry)) std::swap(*kept, entry);
  for (Trial& trial : entry.trials) {
    if (std::ranges::find(kept->trials, trial.config, &Trial::config) == kept->trials.end())
      kept->trials.push_back(std::move(trial));
  }
}

}  // namespace kiln::runtime
