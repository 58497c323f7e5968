#include "runtime/tuning/tuning.h"

#include <fmt/format.h>

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "runtime/tuning/table_file.h"

namespace kiln::runtime {
namespace {

using codegen::AnyProblem;
using codegen::DeviceModel;

// A model with no architecture either stands for all.
bool stands_for(const DeviceModel& model, const DeviceModel& gpu) {
  if (!model.name.empty()) return is_same_model(model, gpu);
  return model.profile.arch.empty() || model.profile.arch == gpu.profile.arch;
}

std::string objection_to(const TuningEntry& entry, const AnyProblem& problem,
                         const DeviceModel& model, codegen::GemmRoute gemm) {
  const codegen::DeviceProfile& profile = entry.gpu.profile;
  if (!stands_for(model, entry.gpu)) {
    return fmt::format("it is for another device, {} ({}, {} multiprocessors)", entry.gpu.name,
                       profile.arch, profile.multiprocessors);
  }
  try {
    if (version_of(problem, profile) != entry.kernels)
      return "it is stale, as the kernels have changed since; tune again";
    if (gemm != codegen::GemmRoute::kAuto &&
        version_of(problem, profile.with(gemm)) != entry.kernels)
      return "KILN_GEMM chooses other kernels than those that were tuned";
  } catch (const std::invalid_argument& refusal) {
    return fmt::format("the planner refuses it: {}", refusal.what());
  }
  if (!entry.finished && entry.config.empty()) return "it is unfinished; tune again to go on";
  return refusal_of(entry, problem);
}

}  // namespace

std::string refusal_of(const TuningEntry& entry, const AnyProblem& problem) {
  try {
    const codegen::TuningSpace space = problem.plan(entry.gpu.profile, {}).space;
    for (const auto& setting : entry.config) {
      if (std::ranges::none_of(space, [&](const codegen::Choices& group) {
            return group.contains(setting.first);
          })) {
        return fmt::format("it sets '{:.64}', which is not tunable", setting.first);
      }
    }
    problem.plan(entry.gpu.profile, entry.config);
    return "";
  } catch (const std::invalid_argument& refusal) {
    return fmt::format("the planner refuses it: {}", refusal.what());
  }
}

void Tuning::add(const std::string& name, TuningTable table) {
  names_.push_back(name);
  for (TuningEntry& entry : table) {
    codegen::Settings problem = entry.problem;
    entries_.emplace(std::move(problem), Held{std::move(entry), name});
  }
}

void Tuning::add_file(const std::filesystem::path& file) {
  try {
    add(file, read_results(file));
  } catch (const std::invalid_argument& fault) {
    add_fault(fault.what());
  }
}

std::vector<std::string> Tuning::names() const {
  std::vector<std::string> names = names_;
  if (builtin_ != nullptr) names.emplace_back(kBuiltinName);
  return names;
}

TuningTable Tuning::own_entries() const {
  TuningTable all;
  for (const auto& [problem, held] : entries_) all.push_back(held.entry);
  return all;
}

std::vector<Tuning::Verdict> Tuning::review(const AnyProblem& problem,
                                            const DeviceModel& model) const {
  std::vector<Verdict> verdicts;
  if (empty()) return verdicts;
  std::map<std::pair<std::string, codegen::DeviceProfile>, std::string> first_tables;  // By model.
  const auto judge = [&](const TuningEntry& entry, const std::string& table) {
    Verdict& verdict =
        verdicts.emplace_back(Verdict{&entry, table, objection_to(entry, problem, model, gemm_)});
    if (!verdict.objection.empty()) return;
    const auto [first, is_new] =
        first_tables.try_emplace({entry.gpu.name, entry.gpu.profile}, table);
    verdict.is_outranked = !is_new;
    if (!is_new) verdict.objection = fmt::format("an entry of {} comes first", first->second);
  };
  const codegen::Settings key = problem.key();
  std::vector<const Held*> own;
  for (auto [held, end] = entries_.equal_range(key); held != end; ++held)
    own.push_back(&held->second);
  std::ranges::stable_sort(own, std::greater(), [](const Held* held) { return held->entry.date; });
  for (const Held* held : own) judge(held->entry, held->table);
  if (builtin_ == nullptr) return verdicts;
  for (const TuningEntry& entry : builtin_()) {
    if (entry.problem == key) judge(entry, kBuiltinName);
  }
  return verdicts;
}

std::vector<Tuning::Verdict> Tuning::consult_all(const AnyProblem& problem,
                                                 const DeviceModel& model) const {
  const std::vector<Verdict> verdicts = review(problem, model);
  if (std::ranges::count(verdicts, "", &Verdict::objection) > 0) has_served_ = true;
  // Users can do nothing about the built-in entries.
  std::vector<Verdict> own = verdicts;
  std::erase_if(own, [](const Verdict& verdict) { return verdict.table == kBuiltinName; });
  if (std::ranges::count(own, "", &Verdict::objection) > 0) return verdicts;
  for (const Verdict& verdict : own) {
    // Once for each reason, as a table from another device or release would give it for every
    // entry.
    note(verdict.table + verdict.objection,
         fmt::format("ignoring the entry of {} for {}, and any like it: {}", verdict.table,
                     codegen::join(verdict.entry->problem), verdict.objection));
  }
  return verdicts;
}

std::vector<const TuningEntry*> Tuning::consult(const AnyProblem& problem,
                                                const DeviceModel& model) const {
  std::vector<const TuningEntry*> used;
  for (const Verdict& verdict : consult_all(problem, model)) {
    if (verdict.objection.empty()) used.push_back(verdict.entry);
  }
  return used;
}

std::vector<codegen::Settings> Tuning::winners(const AnyProblem& problem,
                                               const DeviceModel& model) const {
  std::vector<codegen::Settings> configs;
  for (const Verdict& verdict : consult_all(problem, model)) {
    if (!verdict.objection.empty() && !verdict.is_outranked) continue;
    if (verdict.entry->config.empty()) break;
    configs.push_back(verdict.entry->config);
  }
  return configs;
}

void Tuning::note_absent_kernels(const TuningEntry& entry) const {
  if (entry.config.empty()) return;
  const std::string problem = codegen::join(entry.problem);
  note(problem, fmt::format("the tuned plan for {} is not in effect, as its kernels are not cached "
                            "or the device refuses them; prewarm with its table",
                            problem));
}

void Tuning::note(const std::string& topic, const std::string& message) const {
  if (const std::scoped_lock lock(mutex_); !notes_.try_emplace(topic, message).second) return;
  log_.warn(message);
}

std::vector<std::string> Tuning::notes() const {
  std::vector<std::string> all = faults_;
  const std::scoped_lock lock(mutex_);
  for (const auto& [topic, message] : notes_) all.push_back(message);
  return all;
}

}  // namespace kiln::runtime
