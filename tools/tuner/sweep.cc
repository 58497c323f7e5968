#include "tools/tuner/sweep.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <optional>
#include <utility>

#include "runtime/ops/registry.h"
#include "runtime/tuning/table_file.h"
#include "runtime/tuning/tuning.h"
#include "tools/tuner/search.h"

namespace kiln::tuner {
namespace {

using runtime::TuningEntry;

// While one job is timed, this many more compile. Two keep the cores busy during a final.
constexpr std::size_t kJobsAhead = 2;

// One entry serves a whole bucket, so another line may have given it its example.
Result result_of(const Job& job, TuningEntry entry) {
  const Ending ending = !entry.finished        ? Ending::kUnfinished
                        : entry.config.empty() ? Ending::kDefault
                                               : Ending::kImproved;
  std::string message = summary_of(entry);
  if (!entry.example.empty() && entry.example != job.subject.to_example())
    message += ", as timed on " + Subject::from_example(entry.example).name();
  return {ending, std::move(message), std::move(entry)};
}

std::string obstacle_to(const Subject& subject) {
  try {
    const runtime::Example example =
        runtime::find_operator(subject.op, subject.fields).example(subject.fields);
    for (const runtime::RandomInput& input : example.inputs) {
      if (std::ranges::count(input.shape, 0) > 0)
        return fmt::format("there is nothing to time, as {} is empty", input.name);
    }
    return "";
  } catch (const std::invalid_argument& refusal) {
    return refusal.what();
  }
}

class Run {
 public:
  // Writing first shows a table that cannot be used before any work is done.
  Run(const Sweep& sweep, const std::vector<Job>& jobs)
      : sweep_(sweep),
        jobs_(jobs),
        writer_(sweep.table),
        model_(sweep.measurer.model()),
        builder_(sweep.compile, sweep.jobs) {
    writer_.add({});
    std::ranges::stable_partition(jobs_,
                                  [&](const Job& job) { return !former_winners(job).empty(); });
  }

  void take_all() {
    for (std::size_t i = 0; i < jobs_.size(); ++i) {
      sweep_.on_progress(done_, 0);
      const Result result = result_for(i);
      if (result.ending != Ending::kUnfinished) ++done_;
      sweep_.on_result(jobs_[i], result);
    }
    sweep_.on_progress(done_, 0);
  }

 private:
  TuningEntry entry_for(const Job& job) const {
    TuningEntry fresh = {job.problem.key(), model_,
                         runtime::version_of(job.problem, model_.profile)};
    const runtime::TuningTable& table = writer_.table();
    const auto kept = std::ranges::find_if(
        table, [&](const TuningEntry& other) { return other.has_subject_of(fresh); });
    return kept != table.end() ? *kept : fresh;
  }

  // Of the stale entries, as far as the present kernels can take them.
  std::vector<Settings> former_winners(const Job& job) const {
    const Settings key = job.problem.key();
    std::vector<Settings> winners;
    for (const TuningEntry& entry : writer_.table()) {
      if (entry.problem == key && runtime::is_same_model(entry.gpu, model_) &&
          !entry.config.empty() &&
          entry.kernels != runtime::version_of(job.problem, model_.profile) &&
          runtime::refusal_of(entry, job.problem).empty())
        winners.push_back(entry.config);
    }
    return winners;
  }

  // Nothing if the job needs work.
  std::optional<Result> result_at_hand(const Job& job, const TuningEntry& entry) const {
    if (job.problem.plan(model_.profile, {}).space.empty())
      return Result{Ending::kSkipped, "it has nothing to choose"};
    if (const std::string refusal = runtime::refusal_of(entry, job.problem); !refusal.empty())
      return Result{Ending::kFailed, "delete its entry, which cannot be used: " + refusal};
    if (entry.finished) return result_of(job, entry);
    if (!job.obstacle.empty()) return Result{Ending::kSkipped, job.obstacle};
    if (has_worked_ && sweep_.budget_is_spent()) return result_of(job, entry);
    return std::nullopt;
  }

  Result result_for(std::size_t index) {
    const Job& job = jobs_[index];
    TuningEntry entry = entry_for(job);
    if (std::optional<Result> result = result_at_hand(job, entry)) return std::move(*result);
    compile_ahead_from(index);
    try {
      work_on(job, entry);
    } catch (const Failure& failure) {
      return {Ending::kFailed, failure.what()};
    } catch (const runtime::Error& error) {
      // These two are about the machine, and would fail every other job.
      if (error.status() == KILN_UNAVAILABLE || error.status() == KILN_IO_ERROR) throw;
      return {Ending::kFailed, error.what()};
    }
    // As saved, since another writer may know more.
    return result_of(job, entry_for(job));
  }

  void compile_ahead_from(std::size_t index) {
    std::erase_if(expected_, [&](std::size_t other) { return other < index; });
    while (next_to_expect_ < jobs_.size() && expected_.size() <= kJobsAhead &&
           !sweep_.budget_is_spent()) {
      const std::size_t next = next_to_expect_++;
      const TuningEntry entry = entry_for(jobs_[next]);
      if (next < index || result_at_hand(jobs_[next], entry)) continue;
      expect_candidates(jobs_[next].problem, entry, builder_);
      expected_.push_back(next);
    }
  }

  void work_on(const Job& job, TuningEntry& entry) {
    builder_.wait_for(job.problem.plan(model_.profile, {}));
    // A search that has begun keeps its example, so that its times can be compared.
    if (entry.example.empty()) entry.example = job.subject.to_example();
    try {
      const Subject subject = Subject::from_example(entry.example);
      codegen::require(subject.problem().key() == entry.problem,
                       "delete its entry, whose example poses another problem");
      sweep_.measurer.pose(subject);
    } catch (const std::invalid_argument& refusal) {
      throw Failure(Outcome::kFailed, refusal.what());
    }
    has_worked_ = true;
    const auto save = [&](TuningEntry so_far, double share) {
      sweep_.stamp(so_far);
      writer_.add({std::move(so_far)});
      sweep_.on_progress(done_, share);
    };
    search(job.problem, entry,
           {sweep_.measurer, builder_, save, sweep_.budget_is_spent, former_winners(job)});
  }

  const Sweep& sweep_;
  std::vector<Job> jobs_;
  runtime::TableWriter writer_;
  codegen::DeviceModel model_;
  Builder builder_;
  std::vector<std::size_t> expected_;  // The jobs that the builder knows of, and that are not done.
  std::size_t next_to_expect_ = 0;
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

std::vector<Job> jobs_of(const runtime::Manifest& manifest, Shard shard) {
  std::vector<Job> jobs;
  std::map<Settings, std::size_t> places;
  for (const runtime::Manifest::Item& item : manifest.items) {
    Subject subject = {item.problem.key().at("op"), item.fields};
    const std::string obstacle = obstacle_to(subject);
    for (const codegen::AnyProblem& part : item.problem.parts()) {
      const Job job = {item.line, obstacle.empty() ? subject.isolated() : subject, part, obstacle};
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

void Sweep::run(const std::vector<Job>& all) const { Run(*this, all).take_all(); }

std::string summary_of(const TuningEntry& entry) {
  const auto failures = std::ranges::count_if(
      entry.trials, [](const runtime::Trial& trial) { return trial.outcome != Outcome::kTimed; });
  const std::string trials =
      entry.trials.empty()
          ? ""
          : fmt::format(" ({} candidates{}{})", entry.trials.size(),
                        entry.finished ? "" : " so far",
                        failures == 0 ? "" : fmt::format(", of which {} went wrong", failures));
  if (!entry.has_had_final()) return "no final has been held" + trials;
  if (entry.config.empty()) {
    return fmt::format("nothing beats the default's {:.1f} us by more than the noise{}",
                       entry.default_microseconds, trials);
  }
  return fmt::format("{} takes {:.1f} us and the default {:.1f} us, with a noise of {:.1f}%{}",
                     codegen::join(entry.config), entry.microseconds, entry.default_microseconds,
                     100 * entry.noise, trials);
}

}  // namespace kiln::tuner
