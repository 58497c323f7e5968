#include <fmt/format.h>
#include <sys/prctl.h>

#include <chrono>
#include <csignal>
#include <cstdio>
#include <iostream>
#include <map>
#include <system_error>

#include "runtime/core/compilers.h"
#include "runtime/support/files.h"
#include "runtime/support/links.h"
#include "runtime/support/parallel.h"
#include "runtime/support/reject.h"
#include "runtime/support/utc.h"
#include "runtime/tuning/table_file.h"
#include "tools/cli/commands.h"
#include "tools/cli/common.h"
#include "tools/cli/progress.h"
#include "tools/tuner/report.h"
#include "tools/tuner/sweep.h"
#include "tools/tuner/winners.h"
#include "tools/tuner/workbench.h"
#include "tools/tuner/worker.h"

namespace kiln::cli {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::ordered_json;
using Seconds = runtime::Process::Seconds;
using tuner::Ending;

// A table that is named may be anywhere. The usual one is in the cache, which may not exist yet.
fs::path table_to_write(const runtime::Options& options) {
  if (options.tuning) return *options.tuning;
  if (options.cache_dir.empty())
    runtime::reject("there is no table to write to; give --table, or set KILN_CACHE_DIR");
  const runtime::CacheDirectory directory(options.cache_dir, options.cache_trust);
  directory.create();
  if (const std::string reason = directory.objection_to(directory.tuning_table()); !reason.empty())
    runtime::reject("the cache's tuning table is not trusted: {}", reason);
  return directory.tuning_table();
}

// Opened before the work, so that a bad name shows at once.
class Report {
 public:
  Report(const std::string& name, const std::vector<fs::path>& inputs) {
    if (name.empty()) return;
    if (fs::exists(name) && !fs::is_regular_file(name))
      runtime::reject("the report {} is not a regular file", name);
    const fs::path target = runtime::target_of(name);
    for (const fs::path& input : inputs) {
      if (runtime::target_of(input) == target)
        runtime::reject("the report would replace {}", input.string());
    }
    file_.emplace(target);
  }

  void write(const runtime::TuningTable& entries) {
    if (!file_) return;
    file_->write(tuner::report_of(entries));
    file_->commit();
  }

 private:
  std::optional<runtime::AtomicFile> file_;
};

// Prints each result as it arrives, and keeps them all.
class Results {
 public:
  Results(const TuneArguments& arguments, std::size_t total)
      : arguments_(arguments), total_(total), bar_(arguments.json || arguments.events) {}

  void progress(std::size_t done, double share) {
    if (arguments_.events) say(fmt::format("progress {} {}", done, total_));
    if (total_ != 0)
      bar_.show((done + share) / total_, fmt::format("{}/{} problems", done, total_));
  }

  void add(const tuner::Job& job, const tuner::Result& result) {
    const std::string ending = codegen::text_of(result.ending);
    ++counts_[ending];
    kept_.push_back({{"line", job.line},
                     {"problem", job.problem.key()},
                     {"example", result.entry.example},
                     {"ending", ending},
                     {"config", result.entry.config},
                     {"microseconds", result.entry.microseconds},
                     {"default_microseconds", result.entry.default_microseconds},
                     {"trials", result.entry.trials.size()},
                     {"message", result.message}});
    if (!result.entry.trials.empty()) entries_.push_back(result.entry);
    if (result.ending == Ending::kFailed)
      failures_.push_back(fmt::format("line {}, {}: {}", job.line, job.name(), result.message));
    say(fmt::format("{}{:<10} {}: {}", arguments_.events ? "result " : "", ending, job.name(),
                    result.message));
  }

  void finish(const kiln_counters& counters, const std::string& device, const fs::path& table) {
    bar_.erase();
    const bool finished = !counts_.contains("unfinished");
    if (arguments_.json) {
      Json report = report_with(counters);
      report.update({{"device", device}, {"table", table.string()}, {"finished", finished}});
      report["results"] = kept_;
      print(report);
      std::fflush(stdout);  // Before any error.
    } else if (!arguments_.events) {
      std::string counts;
      for (const auto& [ending, count] : counts_) counts += fmt::format("{} {}, ", count, ending);
      if (counts.empty()) counts = "no problem is in this shard, ";
      say(fmt::format("{}on {}; the table is {}", counts, device, table.string()));
      if (!finished) say("the budget is spent; the same command goes on from here");
    }
    if (!failures_.empty()) {
      throw runtime::Error(KILN_DEVICE_ERROR,
                           fmt::format("cannot tune {}", fmt::join(failures_, "\n")));
    }
  }

  const runtime::TuningTable& entries() const { return entries_; }

 private:
  void say(const std::string& line) {
    if (arguments_.json && !arguments_.events) return;
    bar_.erase();
    fmt::print("{}\n", line);
    std::fflush(stdout);
  }

  const TuneArguments& arguments_;
  std::size_t total_;
  ProgressBar bar_;
  std::map<std::string, int> counts_;
  Json kept_ = Json::array();
  runtime::TuningTable entries_;
  std::vector<std::string> failures_;
};

std::string now() {
  const auto time = std::chrono::floor<std::chrono::milliseconds>(std::chrono::system_clock::now());
  return fmt::format("{}.{:03}Z", runtime::utc_text(time), time.time_since_epoch().count() % 1000);
}

void check_seconds(const char* name, double seconds) {
  if (!(seconds > 0))
    codegen::reject_value(name, fmt::format("{}", seconds), "a number of seconds above 0");
}

}  // namespace

void tune(const TuneArguments& arguments) {
  const auto start = std::chrono::steady_clock::now();
  check_seconds("budget", arguments.budget);
  check_seconds("timeout", arguments.timeout);
  const std::vector<tuner::Job> jobs = tuner::jobs_of(runtime::read_manifest(arguments.manifest),
                                                      tuner::Shard::parse(arguments.shard));
  runtime::Options options = command_options(arguments.table);
  if (options.cache_dir.empty())
    runtime::reject("tuning needs a cache directory; set KILN_CACHE_DIR");
  const auto measurer = tuner::make_worker_lab(
      {fs::canonical("/proc/self/exe"), "tune-worker", "--device", arguments.device},
      Seconds(arguments.timeout));
  const codegen::DeviceModel model = measurer->model();
  const fs::path table = table_to_write(options);
  std::vector<fs::path> inputs = {table};
  std::error_code is_text;
  if (fs::exists(arguments.manifest, is_text)) inputs.emplace_back(arguments.manifest);
  Report report(arguments.report, inputs);

  options.tuning = "";  // The sweep reads the table, and refuses a bad one.
  runtime::Runtime runtime(options);
  const auto compiler = runtime::make_compiler(model.profile.arch);
  Results results(arguments, jobs.size());
  const tuner::Sweep sweep = {
      .measurer = *measurer,
      // Into the cache, which the worker reads.
      .compile =
          [&](const codegen::KernelSpec& kernel) {
            runtime.store().prebuild({kernel, *compiler, model.profile.arch});
          },
      // The worker needs a core to keep the GPU fed.
      .jobs = arguments.jobs != 0 ? arguments.jobs : std::max(2U, runtime::usable_cores()) - 1,
      .table = table,
      .budget_is_spent =
          [&] { return std::chrono::steady_clock::now() - start >= Seconds(arguments.budget); },
      .on_progress = [&](std::size_t done, double share) { results.progress(done, share); },
      .on_result = [&](const tuner::Job& job, const tuner::Result& one) { results.add(job, one); },
      .stamp =
          [&](runtime::TuningEntry& entry) {
            entry.date = now();
            entry.kiln_version = kiln_version();
            entry.compiler = compiler->version();
          }};
  sweep.run(jobs);
  report.write(results.entries());
  results.finish(runtime.counters(), model.name, table);
}

void tune_worker(const std::string& device) {
  // One that hangs would never notice that its requests have ended.
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  runtime::Options options = command_options();
  options.jit = runtime::Jit::kOn;
  options.record.clear();
  options.tuning = "";
  runtime::Runtime runtime(options);
  tuner::serve(
      [&] { return tuner::make_workbench(runtime, open_device(runtime, device).device().id()); },
      std::cin, std::cout);
}

void merge(const MergeArguments& arguments) {
  runtime::TuningTable entries;
  for (const fs::path& input : arguments.inputs) {
    const runtime::TuningTable more = runtime::read_table(input);
    entries.insert(entries.end(), more.begin(), more.end());
  }
  if (arguments.winners) entries = tuner::winners_of(entries);
  std::vector<fs::path> tables = arguments.inputs;
  const fs::path table = tables.emplace_back(table_to_write(command_options(arguments.table)));
  Report report(arguments.report, tables);
  const runtime::TuningTable merged = runtime::add_to_table(table, entries);
  report.write(merged);
  if (!arguments.json) {
    return fmt::print("{} has {} {}\n", table.string(), merged.size(),
                      merged.size() == 1 ? "entry" : "entries");
  }
  Json answer = report_with({});
  answer.update({{"table", table.string()}, {"entries", merged.size()}});
  print(answer);
}

}  // namespace kiln::cli
