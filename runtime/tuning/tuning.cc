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
    if (version_of(problem.plan(profile, {})) != entry.kernels)
      return "it is stale, as the kernels have changed since; tune again";
    if (gemm != codegen::GemmRoute::kAuto &&
        version_of(problem.plan(profile.with(gemm), {})) != entry.kernels)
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

std::vector<Tuning::Verdict> Tuning::review(const AnyProblem& problem,
                                            const DeviceModel& model) const {
  std::vector<Verdict> verdicts;
  if (empty()) return verdicts;
  std::map<std::pair<std::string, codegen::DeviceProfile>, std::string> first_tables;  // By model.
  const auto judge = [&](const TuningEntry& entry, const std::string& table) {
    std::string objection = objection_to(entry, problem, model, gemm_);
    if (objection.empty()) {
      const auto [first, is_new] =
          first_tables.try_emplace({entry.gpu.name, entry.gpu.profile}, table);
      if (!is_new) objection = fmt::format("an entry of {} comes first", first->second);
    }
    verdicts.push_back({&entry, table, std::move(objection)});
  };
  const codegen::Settings key = problem.key();
  for (auto [held, end] = entries_.equal_range(key); held != end; ++held)
    judge(held->second.entry, held->second.table);
  if (builtin_ == nullptr) return verdicts;
  for (const TuningEntry& entry : builtin_()) {
    if (entry.problem == key) judge(entry, kBuiltinName);
  }
  return verdicts;
}

std::vector<const TuningEntry*> Tuning::consult(const AnyProblem& problem,
                                                const DeviceModel& model) const {
  std::vector<Verdict> verdicts = review(problem, model);
  std::vector<const TuningEntry*> used;
  for (const Verdict& verdict : verdicts) {
    if (verdict.objection.empty()) used.push_back(verdict.entry);
  }
  if (!used.empty()) has_served_ = true;
  // Users can do nothing about the built-in entries.
  std::erase_if(verdicts, [](const Verdict& verdict) { return verdict.table == kBuiltinName; });
  if (std::ranges::count(verdicts, "", &Verdict::objection) > 0) return used;
  for (const Verdict& verdict : verdicts) {
    // Once for each reason, as a table from another device or release would give it for every
    // entry.
    log_.warn_once(
        verdict.table + verdict.objection,
        fmt::format("ignoring the entry of {} for {}, and any like it: {}", verdict.table,
                    codegen::join(verdict.entry->problem), verdict.objection));
  }
  return used;
}

std::unique_ptr<std::vector<codegen::Plan>> Tuning::all_plans(const AnyProblem& problem) const {
  auto plans = std::make_unique<std::vector<codegen::Plan>>();
  for (const Verdict& verdict : review(problem, {})) {
    if (verdict.objection.empty())
      plans->push_back(problem.plan(verdict.entry->gpu.profile, verdict.entry->config));
  }
  return plans;
}

}  // namespace kiln::runtime
