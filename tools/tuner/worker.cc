#include "tools/tuner/worker.h"

#include <fmt/format.h>

#include <algorithm>
#include <istream>
#include <nlohmann/json.hpp>
#include <optional>
#include <ostream>
#include <utility>

#include "runtime/support/error.h"

namespace kiln::tuner {
namespace {

using nlohmann::json;
using runtime::Process;

// Starting may compile, and fills gigabytes.
constexpr Process::Seconds kStartingTime(600);

// A driver or a sanitizer may print too, and without a newline.
constexpr std::string_view kAnswerMark = "kiln-answer ";

std::string line_of(const json& message) {
  return message.dump(-1, ' ', false, json::error_handler_t::replace);
}

json answer_to(const json& request, Measurer& measurer) {
  const std::string action = request.at("action");
  if (action == "model") {
    const codegen::DeviceModel model = measurer.model();
    return {{"name", model.name}, {"profile", settings_of(model.profile)}};
  }
  if (action == "time")
    return {{"samples", measurer.time(request.at("configs"), request.at("rounds"))}};
  if (action == "ceiling") {
    const Ceiling ceiling = measurer.ceiling();
    return {{"name", ceiling.name}, {"microseconds", ceiling.microseconds}};
  }
  if (action == "pose") {
    measurer.pose({request.at("op"), request.at("fields"), request.at("part")});
  } else {
    measurer.check(request.at("config"), request.at("in_full"));
  }
  return json::object();
}

// For the exception that is being handled.
json error_answer() {
  try {
    throw;
  } catch (const Failure& failure) {
    return {{"error", failure.what()}, {"outcome", failure.outcome()}};
  } catch (const std::invalid_argument& refusal) {
    return {{"error", refusal.what()}, {"outcome", Outcome::kFailed}, {"is_refusal", true}};
  } catch (const runtime::Error& error) {
    const bool ran = error.status() == KILN_DEVICE_ERROR || error.status() == KILN_BAD_DATA;
    return {{"error", error.what()}, {"outcome", ran ? Outcome::kFaulted : Outcome::kFailed}};
  } catch (const std::exception& error) {
    return {{"error", error.what()}, {"outcome", Outcome::kFaulted}};
  }
}

class WorkerLab : public Measurer {
 public:
  WorkerLab(std::vector<std::string> command, Process::Seconds timeout)
      : command_(std::move(command)), timeout_(timeout) {}

  codegen::DeviceModel model() override {
    if (!model_) start();
    return *model_;
  }

  void pose(const Subject& subject) override {
    pose_ = {
        {"action", "pose"}, {"op", subject.op}, {"fields", subject.fields}, {"part", subject.part}};
    if (!worker_) start();
    prepare(pose_);
    longest_check_ = {};
  }

  void check(const Settings& config, bool in_full) override {
    restore();
    const auto start = std::chrono::steady_clock::now();
    // Comparing gigabytes takes longer than making them.
    run({{"action", "check"}, {"config", config}, {"in_full", in_full}},
        in_full ? kStartingTime + timeout_ : timeout_);
    const Process::Seconds taken = std::chrono::steady_clock::now() - start;
    if (!in_full) longest_check_ = std::max(longest_check_, taken);
  }

  Samples time(const std::vector<Settings>& configs, int rounds) override {
    // A round at a time would leave the GPU idle between them, so the limit grows with the work.
    const double calls = static_cast<double>(configs.size()) * (rounds + 2);
    return run({{"action", "time"}, {"configs", configs}, {"rounds", rounds}},
               timeout_ + calls * longest_check_)
        .at("samples");
  }

  // It only informs the report, so the lack of cuBLAS or of memory must not cost a result.
  Ceiling ceiling() override {
    try {
      const json answer = run({{"action", "ceiling"}}, kStartingTime + timeout_);
      return {answer.at("name"), answer.at("microseconds")};
    } catch (const Failure&) {
      return {};
    }
  }

 private:
  void start() {
    worker_.emplace(command_);
    const json answer = prepare({{"action", "model"}});
    const codegen::DeviceModel model{
        answer.at("name"), codegen::with_settings(codegen::DeviceProfile{}, answer.at("profile"))};
    if (model_ && !runtime::is_same_model(*model_, model)) {
      worker_.reset();
      throw runtime::Error(KILN_UNAVAILABLE, fmt::format("{} has gone", model_->name));
    }
    model_ = model;
  }

  // No candidate is to blame if this fails, so it throws no Failure.
  json prepare(const json& request) {
    json answer = ask(request, kStartingTime + timeout_);
    if (!answer.contains("error")) return answer;
    worker_.reset();
    const std::string message = answer["error"];
    if (answer.contains("is_refusal")) throw std::invalid_argument(message);
    throw runtime::Error(KILN_DEVICE_ERROR, message);
  }

  void restore() {
    if (worker_) return;
    start();
    prepare(pose_);
  }

  json run(const json& request, Process::Seconds patience) {
    restore();
    json answer = ask(request, patience);
    if (!answer.contains("error")) return answer;
    const Outcome outcome = answer["outcome"];
    // A candidate that has run and gone wrong may have written anywhere.
    if (outcome != Outcome::kFailed) worker_.reset();
    throw Failure(outcome, answer["error"]);
  }

  json ask(const json& request, Process::Seconds patience) {
    worker_->write_line(line_of(request));
    std::string last_words;
    while (const std::optional<std::string> line = worker_->read_line(patience)) {
      if (const std::size_t mark = line->find(kAnswerMark); mark != std::string::npos)
        return json::parse(line->substr(mark + kAnswerMark.size()));
      last_words = ": " + *line;
    }
    if (!worker_->output_has_ended()) {
      return {{"error", fmt::format("there was no answer in {:.3g} s", patience.count())},
              {"outcome", Outcome::kHung}};
    }
    return {
        {"error", fmt::format("the worker ended with status {}{}", worker_->wait(), last_words)},
        {"outcome", Outcome::kFaulted}};
  }

  std::vector<std::string> command_;
  Process::Seconds timeout_;
  Process::Seconds longest_check_{};  // It bounds the time of one call.
  std::optional<codegen::DeviceModel> model_;
  json pose_;
  std::optional<Process> worker_;
};

}  // namespace

std::unique_ptr<Measurer> make_worker_lab(std::vector<std::string> command,
                                          Process::Seconds timeout) {
  return std::make_unique<WorkerLab>(std::move(command), timeout);
}

void serve(const std::function<std::unique_ptr<Measurer>()>& open, std::istream& requests,
           std::ostream& answers) {
  std::unique_ptr<Measurer> measurer;
  for (std::string line; std::getline(requests, line);) {
    json answer;
    try {
      if (!measurer) measurer = open();
      answer = answer_to(json::parse(line), *measurer);
    } catch (const std::exception&) {
      answer = error_answer();
    }
    answers << kAnswerMark << line_of(answer) << '\n' << std::flush;
  }
}

}  // namespace kiln::tuner
