#include "tools/tuner/sweep.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <utility>

#include "runtime/registry/operator.h"
#include "runtime/support/parallel.h"
#include "runtime/tuning/table_file.h"
#include "tools/tuner/search.h"

namespace kiln::tuner {
namespace {

using runtime::TuningEntry;

Result result_of(TuningEntry entry) {
  const Ending ending = !entry.finished        ? Ending::kUnfinished
                        : entry.config.empty() ? Ending::kDefault
                                               : Ending::kImproved;
  return {ending, summary_of(entry), std::move(entry)};
}

std::string obstacle_to(const Subject& subject) {
  try {
    runtime::find_operator(subject.op).example(subject.fields);
    return "";
  } catch (const std::invalid_argument& refusal) {
    return refusal.what();
  }
}

class Run {
 public:
  // Writing first shows a table that cannot be used before any work is done.
  explicit Run(const Sweep& sweep)
      : sweep_(sweep), table_(runtime::add_to_table(sweep.table, {})), model_(sweep.lab.model()) {}

  void take(const Job& job) {
    sweep_.on_progress(done_, 0);
    const Result result = result_for(job);
    if (result.ending != Ending::kUnfinished) ++done_;
    sweep_.on_result(job, result);
  }

  std::size_t done() const { return done_; }

 private:
  Result result_for(const Job& job) {
    const codegen::Plan usual = job.problem.plan(model_.profile, {});
    if (usual.space.empty()) return {Ending::kSkipped, "it has nothing to choose"};
    TuningEntry entry = {job.problem.key(), model_, runtime::version_of(usual)};
    const auto kept = std::ranges::find_if(
        table_, [&](const TuningEntry& other) { return other.has_subject_of(entry); });
    if (kept != table_.end()) entry = *kept;
    if (entry.finished) return result_of(std::move(entry));
    if (!job.obstacle.empty()) return {Ending::kSkipped, job.obstacle};
    if (has_worked_ && sweep_.budget_is_spent()) return result_of(std::move(entry));
    try {
      work_on(job, usual, entry);
    } catch (const Mishap& mishap) {
      return {Ending::kFailed, mishap.what()};
    } catch (const runtime::Error& error) {
      // These two are about the machine, and would fail every other job.
      if (error.status() == KILN_UNAVAILABLE || error.status() == KILN_IO_ERROR) throw;
      return {Ending::kFailed, error.what()};
    }
    return result_of(std::move(entry));
  }

  void work_on(const Job& job, const codegen::Plan& usual, TuningEntry& entry) {
    runtime::parallel_for(usual.launches.size(), sweep_.jobs,
                          [&](std::size_t i) { sweep_.compile(usual.launches[i].kernel); });
    try {
      sweep_.lab.pose(job.subject);
    } catch (const std::invalid_argument& refusal) {
      throw Mishap(Outcome::kFailed, refusal.what());
    }
    has_worked_ = true;
    entry.example = job.name();
    const auto save = [&](const TuningEntry& so_far, double share) {
      table_ = runtime::add_to_table(sweep_.table, {so_far});
      sweep_.on_progress(done_, share);
    };
    search(job.problem, entry,
           {sweep_.lab, sweep_.compile, sweep_.jobs, save, sweep_.budget_is_spent});
  }

  const Sweep& sweep_;
  runtime::TuningTable table_;
  codegen::DeviceModel model_;
  std::size_t done_ = 0;
  bool has_worked_ = false;
};

}  // namespace

Shard Shard::parse(std::string_view text) {
  Shard shard{0, 0};
  if (const std::size_t slash = text.find('/'); slash != std::string_view::npos) {
    codegen::parse("the shard's number", text.substr(0, slash), shard.number);
    codegen::parse("the number of shards", text.substr(slash + 1), shard.count);
  }
  if (shard.number < 1 || shard.number > shard.count)
    codegen::reject_value("shard", text, "I/N, with I from 1 to N");
  return shard;
}

std::string Job::name() const {
  std::string text = subject.op;
  if (!subject.fields.empty()) text += " " + codegen::join(subject.fields);
  return subject.part == 0 ? text : fmt::format("{} (kernel {})", text, subject.part + 1);
}

std::vector<Job> jobs_of(const runtime::Manifest& manifest, Shard shard) {
  std::vector<Job> jobs;
  std::map<Settings, std::size_t> places;
  for (const runtime::Manifest::Item& item : manifest.items) {
    Subject subject = {item.problem.key().at("op"), item.fields};
    const std::string obstacle = obstacle_to(subject);
    for (const codegen::AnyProblem& part : item.problem.parts()) {
      const Job job = {item.line, subject, part, obstacle};
      const auto [place, is_new] = places.try_emplace(part.key(), jobs.size());
      if (is_new) jobs.push_back(job);
      // So that a line can be added to a recorded manifest, to give a kernel its example.
      if (obstacle.empty() && !jobs[place->second].obstacle.empty()) jobs[place->second] = job;
      ++subject.part;
    }
  }
  std::vector<Job> share;
  for (std::size_t i = shard.number - 1; i < jobs.size(); i += shard.count)
    share.push_back(std::move(jobs[i]));
  return share;
}

void Sweep::run(const std::vector<Job>& all) const {
  Run run(*this);
  for (const Job& job : all) run.take(job);
  on_progress(run.done(), 0);
}

std::string summary_of(const TuningEntry& entry) {
  if (!entry.finished && entry.trials.empty()) return "its search has not begun";
  const auto mishaps = std::ranges::count_if(
      entry.trials, [](const runtime::Trial& trial) { return trial.outcome != Outcome::kTimed; });
  const std::string trials =
      fmt::format("{} candidates{}{}", entry.trials.size(), entry.finished ? "" : " so far",
                  mishaps == 0 ? "" : fmt::format(", of which {} went wrong", mishaps));
  if (entry.default_microseconds == 0) return fmt::format("no final has been held ({})", trials);
  if (entry.config.empty()) {
    return fmt::format("nothing beats the default's {:.1f} us by more than the noise ({})",
                       entry.default_microseconds, trials);
  }
  return fmt::format("{} takes {:.1f} us and the default {:.1f} us, with a noise of {:.1f}% ({})",
                     codegen::join(entry.config), entry.microseconds, entry.default_microseconds,
                     100 * entry.noise, trials);
}

}  // namespace kiln::tuner
