#include <fmt/format.h>

#include "runtime/prewarm/profiles.h"
#include "runtime/support/reject.h"
#include "runtime/tuning/tuning.h"
#include "tools/cli/commands.h"
#include "tools/cli/common.h"
#include "tools/tuner/sweep.h"

namespace kiln::cli {
namespace {

using Json = nlohmann::ordered_json;

struct Explanation {
  std::vector<codegen::Field> config;
  bool is_tuned = false;
  std::string reason;
  codegen::Settings example;
  std::vector<std::string> ignored;
};

std::string lack_of_entry(const runtime::Tuning& tuning) {
  const std::vector<std::string> tables = tuning.names();
  if (tables.empty()) return "there is no tuning table";
  return fmt::format("there is no entry to use in {}", fmt::join(tables, " or "));
}

std::string origin_of(const runtime::TuningEntry& entry) {
  if (entry.date.empty()) return "";
  return fmt::format(" ({:.10}, Kiln {}, {})", entry.date, entry.kiln_version, entry.compiler);
}

Explanation explanation_of(const runtime::Runtime& runtime, const codegen::AnyProblem& problem,
                           const codegen::DeviceModel& model) {
  const codegen::Plan usual = problem.plan(model.profile, {});
  Explanation result;
  result.config = usual.config;
  result.reason =
      usual.space.empty() ? "it has nothing to choose" : lack_of_entry(runtime.tuning());
  result.ignored = runtime.tuning().faults();
  for (const auto& [entry, table, objection, is_outranked] :
       runtime.tuning().review(problem, model)) {
    if (!objection.empty()) {
      result.ignored.push_back(
          fmt::format("an entry of {}{}: {}", table, origin_of(*entry), objection));
      continue;
    }
    result.config = problem.plan(model.profile, entry->config).config;
    result.example = entry->example;
    result.is_tuned = !entry->config.empty();
    result.reason =
        fmt::format("{} says that {}{}", table, tuner::summary_of(*entry), origin_of(*entry));
  }
  return result;
}

std::vector<codegen::DeviceModel> models_for(runtime::Runtime& runtime,
                                             const ExplainArguments& arguments) {
  if (arguments.gpus.empty()) {
    const runtime::Device& device = open_device(runtime, arguments.device).device();
    return {{device.name(), device.profile()}};
  }
  std::vector<codegen::DeviceModel> models;
  for (const codegen::DeviceModel& model : runtime::profiles_of({}, arguments.gpus)) {
    if (model.name.empty())
      runtime::reject("the GPU profile needs a name, as `kiln info --json` gives it");
    const auto is_same = [&](const auto& other) { return runtime::is_same_model(model, other); };
    if (std::ranges::none_of(models, is_same)) models.push_back(model);
  }
  return models;
}

}  // namespace

void explain(const ExplainArguments& arguments) {
  const std::vector<tuner::Job> jobs = tuner::jobs_of(runtime::read_manifest(arguments.manifest));
  runtime::Runtime runtime(command_options(arguments.table));
  Json results = Json::array();
  for (const codegen::DeviceModel& model : models_for(runtime, arguments)) {
    for (const tuner::Job& job : jobs) {
      const Explanation found = explanation_of(runtime, job.problem, model);
      Json config = Json::object();
      for (const codegen::Field& field : found.config) config[field.name] = field.text;
      results.push_back({{"line", job.line},
                         {"problem", job.problem.key()},
                         {"device", model.name},
                         {"config", config},
                         {"tuned", found.is_tuned},
                         {"reason", found.reason},
                         {"example", found.example},
                         {"ignored", found.ignored}});
      if (arguments.json) continue;
      fmt::print("{}, on {}\n  {:<8} {}\n  because  {}\n", job.name(), model.name,
                 found.is_tuned ? "tuned" : "default", codegen::join(found.config), found.reason);
      if (!found.example.empty())
        fmt::print("  timed on {}\n", tuner::Subject::from_example(found.example).name());
      for (const std::string& note : found.ignored) fmt::print("  ignored  {}\n", note);
    }
  }
  if (!arguments.json) return;
  Json report = report_with(runtime.counters());
  report["results"] = results;
  print(report);
}

}  // namespace kiln::cli
