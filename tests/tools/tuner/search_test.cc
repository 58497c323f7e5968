// The search and the sweep, in a lab whose times and mishaps a test decides.
#include <gmock/gmock.h>

#include <atomic>
#include <mutex>
#include <random>
#include <set>
#include <utility>

#include "runtime/ops/registry.h"
#include "runtime/tuning/table_file.h"
#include "runtime/tuning/table_format.h"
#include "tests/support/processes.h"
#include "tests/support/scratch.h"
#include "tools/tuner/candidates.h"
#include "tools/tuner/sweep.h"

namespace kiln::test {
namespace {

using namespace tuner;
using runtime::Trial;
using runtime::TuningEntry;
using testing::Contains;
using testing::ElementsAre;
using testing::Field;
using testing::HasSubstr;
using testing::IsEmpty;

constexpr const char* kWide = R"({"op": "cross_entropy", "classes": 32768, "rows": 4096})";
constexpr const char* kSeveral = R"({"op": "cross_entropy", "classes": [64, 96, 128]})";

bool has(const Settings& config, const char* name, const char* value) {
  return config.contains(name) && config.at(name) == value;
}

// Two steps, in different groups of the space, lead to the best.
const Settings kBest = {{"cluster", "4"}, {"unroll", "8"}};

double landscape(const Settings& config) {
  return 100.0 + 20 * std::ssize(config) - (has(config, "cluster", "4") ? 40 : 0) -
         (has(config, "unroll", "8") ? 30 : 0);
}

class ScriptedLab : public Measurer {
 public:
  codegen::DeviceModel model() override { return {"scripted", profile}; }
  void pose(const Subject& subject) override { on_pose(subject); }
  Ceiling ceiling() override { return {"copy", 50}; }

  void check(const Settings& config, bool in_full) override {
    on_check(config, in_full);
    checked.insert(config);
  }

  Samples time(const std::vector<Settings>& configs, int rounds) override {
    Samples samples(configs.size());
    for (int round = 0; round < rounds; ++round) {
      clock *= drift;
      for (std::size_t i = 0; i < configs.size(); ++i) {
        EXPECT_TRUE(configs[i].empty() || checked.contains(configs[i]));
        samples[i].push_back(clock * microseconds(configs[i]));
      }
    }
    return samples;
  }

  codegen::DeviceProfile profile = codegen::profile_for_arch("sm_90a");
  std::function<void(const Subject&)> on_pose = [](const Subject&) {};
  std::function<void(const Settings&, bool)> on_check = [](const Settings&, bool) {};
  std::function<double(const Settings&)> microseconds = landscape;
  double drift = 1;
  double clock = 1;
  std::set<Settings> checked;
};

class Searching : public testing::Test, protected Scratch {
 protected:
  std::vector<Result> sweep(const char* manifest, const char* table = "t", Shard shard = {}) {
    std::vector<Result> results;
    Sweep{.measurer = measurer,
          .compile = compile,
          .jobs = 2,
          .table = path(table),
          .budget_is_spent = [&] { return budget_is_spent; },
          .on_progress = [](std::size_t, double share) { EXPECT_TRUE(share >= 0 && share <= 1); },
          .on_result = [&](const Job&, const Result& result) { results.push_back(result); }}
        .run(jobs_of(runtime::read_manifest(manifest), shard));
    return results;
  }

  // As the table has it.
  TuningEntry tuned(const char* table = "t") {
    sweep(kWide, table);
    return runtime::read_table(path(table)).at(0);
  }

  static Trial trial_of(const TuningEntry& entry, const Settings& config) {
    const auto found = std::ranges::find(entry.trials, config, &Trial::config);
    if (found == entry.trials.end()) throw std::logic_error(codegen::join(config) + " is untried");
    return *found;
  }

  ScriptedLab measurer;
  Compile compile = [](const codegen::KernelSpec&) {};
  bool budget_is_spent = false;
};

TEST_F(Searching, FindsTheBestAcrossGroupsAndDropsLosersEarly) {
  const TuningEntry entry = tuned();
  EXPECT_TRUE(entry.finished);
  EXPECT_EQ(entry.config, kBest);
  EXPECT_EQ(entry.microseconds, 70);
  EXPECT_EQ(entry.default_microseconds, 100);
  EXPECT_EQ(entry.ceiling_microseconds, 50);
  EXPECT_GT(trial_of(entry, kBest).rounds, 4 * trial_of(entry, {{"cluster", "2"}}).rounds);
}

TEST_F(Searching, ADriftingClockFavoursNoCandidate) {
  measurer.drift = 1.02;
  EXPECT_EQ(tuned().config, kBest);
}

TEST_F(Searching, AWinnerMustBeatTheNoise) {
  std::mt19937 random(1);
  const auto winner = [&](const char* table, double gain, double noise) {
    measurer.microseconds = [&](const Settings& config) {
      const double usual = config.empty() ? 100 : has(config, "cluster", "4") ? 100 - gain : 200;
      return usual + noise * (static_cast<double>(random() % 2001) / 1000 - 1);
    };
    return tuned(table).config;
  };
  EXPECT_THAT(winner("clear", 3, 0.1), Contains(testing::Pair("cluster", "4")));
  EXPECT_THAT(winner("noisy", 3, 25), IsEmpty());
  EXPECT_THAT(winner("slight", 0.5, 0), IsEmpty());
}

TEST_F(Searching, WhatCannotFitTheDeviceIsNeverCompiled) {
  measurer.profile = codegen::profile_for_arch("sm_86");
  std::atomic<int> staged = 0;
  compile = [&](const codegen::KernelSpec& kernel) {
    EXPECT_EQ(kernel.cluster, 1);
    EXPECT_LE(kernel.dynamic_shared_bytes, measurer.profile.shared_bytes_per_block);
    staged += kernel.dynamic_shared_bytes > 0 ? 1 : 0;
  };
  sweep(R"({"op": "cross_entropy", "classes": [16384, 65536], "rows": 4096, "grad": true})");
  EXPECT_GT(staged, 0);
}

TEST_F(Searching, LaterCandidatesCompileWhileTheFirstAreTimed) {
  std::atomic<int> kernels = 0;
  std::atomic<bool> timing = false;
  std::atomic<bool> overlapped = false;
  compile = [&](const codegen::KernelSpec&) {
    if (++kernels != 40) return;
    wait_until([&] { return timing.load(); });
    overlapped = true;
  };
  measurer.microseconds = [&](const Settings& config) {
    if (config.empty()) return landscape(config);
    timing = true;
    wait_until([&] { return overlapped.load(); });
    return landscape(config);
  };
  EXPECT_EQ(tuned().config, kBest);
}

TEST_F(Searching, TheNextProblemCompilesWhileThisOneIsTimedAndNoKernelTwice) {
  std::mutex mutex;
  std::set<std::string> sources;
  std::atomic<int> of_the_next = 0;
  compile = [&](const codegen::KernelSpec& kernel) {
    const std::string source = emit_source(kernel);
    if (source.find("Logit = Half;") != std::string::npos) ++of_the_next;
    const std::scoped_lock lock(mutex);
    EXPECT_TRUE(sources.insert(source).second);
  };
  measurer.on_check = [&](const Settings&, bool) { wait_until([&] { return of_the_next > 8; }); };
  sweep(R"({"op": "cross_entropy", "classes": 32768, "dtype": ["bf16", "fp16"], "rows": 4096})");
}

TEST(Building, APlansKernelsCompileTogetherAndBeforeThoseThatAreOnlyExpected) {
  const auto plan_of = [](const std::vector<std::string>& names) {
    codegen::Plan plan;
    for (const std::string& name : names) plan.launches.emplace_back().kernel.entry_point = name;
    return plan;
  };
  std::atomic<int> held = 0;
  std::atomic<bool> released = false;
  std::atomic<int> needed = 0;
  Builder builder(
      [&](const codegen::KernelSpec& kernel) {
        if (kernel.entry_point.starts_with("held")) {
          ++held;
          wait_until([&] { return released.load(); });
        } else if (kernel.entry_point.starts_with("needed")) {
          ++needed;
          wait_until([&] { return needed == 2; });
        } else {
          EXPECT_EQ(needed, 2);
        }
      },
      2);
  const codegen::Plan expected = plan_of({"held 1", "held 2", "later"});
  builder.expect(expected);
  wait_until([&] { return held == 2; });
  builder.need(plan_of({"needed 1", "needed 2"}));
  released = true;
  builder.wait_for(expected);
}

TEST_F(Searching, TroubleThatTheDefaultSharesIsHeldAgainstNoCandidate) {
  sweep(kWide, "whole");
  // From the start, amid a heat's checks, amid its rounds, and in the full comparison.
  const std::vector<std::function<bool(bool, bool)>> onsets = {
      [](bool, bool) { return true; }, [&](bool, bool) { return measurer.checked.size() == 12; },
      [&](bool timing, bool) { return timing && measurer.checked.size() > 12; },
      [](bool, bool in_full) { return in_full; }};
  for (const auto& begins : onsets) {
    bool in_trouble = false;
    const auto run = [&](bool timing, bool in_full) {
      in_trouble = in_trouble || begins(timing, in_full);
      if (in_trouble) throw Failure(runtime::Outcome::kHung, "no answer");
    };
    measurer = {};
    measurer.on_check = [&](const Settings&, bool in_full) { run(false, in_full); };
    measurer.microseconds = [&](const Settings& config) {
      run(true, false);
      return landscape(config);
    };
    write("t", "");
    const Result result = sweep(kWide).at(0);
    EXPECT_EQ(result.ending, Ending::kFailed);
    EXPECT_THAT(result.message, HasSubstr("the default itself"));

    measurer = {};
    sweep(kWide);
    EXPECT_EQ(read("t"), read("whole"));
  }
}

TEST_F(Searching, AnEntryKeepsItsExampleAndItsResultNamesIt) {
  constexpr const char* kSameBucket = R"({"op": "cross_entropy", "classes": 32768, "rows": 2000})";
  budget_is_spent = true;
  EXPECT_THAT(sweep(kWide).at(0).message, testing::Not(HasSubstr("timed on")));
  budget_is_spent = false;
  measurer.on_pose = [](const Subject& subject) { EXPECT_EQ(subject.fields.at("rows"), "4096"); };
  for (const char* stage : {"going on", "finished"}) {
    EXPECT_THAT(sweep(kSameBucket).at(0).message,
                HasSubstr("timed on cross_entropy classes=32768 rows=4096"))
        << stage;
  }
  EXPECT_EQ(runtime::read_table(path("t")).at(0).example.at("rows"), "4096");
}

TEST_F(Searching, AStaleEntryIsKeptAndItsWinnerIsTimedFirst) {
  TuningEntry stale = tuned();
  stale.kernels = "earlier";
  write("t", runtime::format_table({stale}));
  budget_is_spent = true;
  const std::string manifest = std::string(kSeveral) + kWide;
  const TuningEntry fresh = sweep(manifest.c_str()).at(0).entry;
  EXPECT_EQ(fresh.config, kBest);
  EXPECT_EQ(fresh.trials.size(), 1);
  EXPECT_EQ(read("t"), runtime::format_table({stale, fresh}));
}

TEST_F(Searching, AnEntryThatCannotBeUsedIsAFailure) {
  const TuningEntry good = tuned();
  const auto result_with = [&](void (*change)(TuningEntry&)) {
    TuningEntry entry = good;
    change(entry);
    write("t", runtime::format_table({entry}));
    const Result result = sweep(kWide).at(0);
    return codegen::text_of(result.ending) + ": " + result.message;
  };
  EXPECT_THAT(result_with([](TuningEntry& entry) { entry.config["cluster"] = "3"; }),
              testing::ContainsRegex("failed: .*planner refuses"));
  EXPECT_THAT(result_with([](TuningEntry& entry) {
                entry.finished = false;
                entry.example["classes"] = "64";
              }),
              testing::ContainsRegex("failed: .*another problem"));
}

TEST_F(Searching, EachMishapIsPutDownToItsCandidateAndTheSearchGoesOn) {
  compile = [](const codegen::KernelSpec& kernel) {
    if (kernel.threads == 64) throw runtime::Error(KILN_COMPILE_FAILED, "too many registers");
  };
  measurer.on_check = [](const Settings& config, bool /*in_full*/) {
    if (has(config, "cluster", "8")) throw Failure(runtime::Outcome::kWrong, "element 3");
    if (has(config, "cluster", "16")) throw Failure(runtime::Outcome::kFaulted, "illegal address");
  };
  // This one shows only among others.
  measurer.microseconds = [](const Settings& config) {
    if (has(config, "cluster", "2")) throw Failure(runtime::Outcome::kHung, "no answer");
    return has(config, "cluster", "8") ? 1 : landscape(config);
  };
  const TuningEntry entry = tuned();
  EXPECT_EQ(entry.config, kBest);
  EXPECT_EQ(trial_of(entry, {{"threads_per_row", "64"}}).message, "too many registers");
  for (const Trial& trial : entry.trials) {
    EXPECT_EQ(trial.outcome, has(trial.config, "threads_per_row", "64") ? runtime::Outcome::kFailed
                             : has(trial.config, "cluster", "2")        ? runtime::Outcome::kHung
                             : has(trial.config, "cluster", "8")        ? runtime::Outcome::kWrong
                             : has(trial.config, "cluster", "16")       ? runtime::Outcome::kFaulted
                                                                        : runtime::Outcome::kTimed)
        << codegen::join(trial.config);
  }
}

TEST_F(Searching, ACandidateThatFaultsOnlyOnceCannotWin) {
  bool has_faulted = false;
  measurer.microseconds = [&](const Settings& config) {
    if (config == kBest && !std::exchange(has_faulted, true))
      throw Failure(runtime::Outcome::kFaulted, "");
    return landscape(config);
  };
  const TuningEntry entry = tuned();
  EXPECT_EQ(trial_of(entry, kBest).outcome, runtime::Outcome::kFaulted);
  EXPECT_EQ(entry.config, (Settings{{"cluster", "4"}}));
}

TEST_F(Searching, AWinnerThatFailsTheFullComparisonGivesWay) {
  measurer.on_check = [](const Settings& config, bool in_full) {
    if (in_full && config == kBest) throw Failure(runtime::Outcome::kWrong, "element 9999999");
  };
  const TuningEntry entry = tuned();
  EXPECT_EQ(entry.config, (Settings{{"cluster", "4"}}));
  EXPECT_EQ(trial_of(entry, kBest).outcome, runtime::Outcome::kWrong);
}

TEST_F(Searching, SpentBudgetsAddUpToTheWholeSearch) {
  sweep(kWide, "whole");
  budget_is_spent = true;
  TuningEntry entry = tuned();
  EXPECT_FALSE(entry.finished);
  while (!entry.finished) {
    const std::size_t before = entry.trials.size();
    entry = tuned();
    ASSERT_GT(entry.trials.size(), before);
  }
  EXPECT_EQ(read("t"), read("whole"));

  measurer.on_pose = [](const Subject&) { ADD_FAILURE() << "a finished problem is tuned again"; };
  EXPECT_THAT(sweep(kWide), ElementsAre(Field(&Result::ending, Ending::kImproved)));
}

TEST_F(Searching, AnInterruptionLosesOnlyTheHeatInHand) {
  struct Interrupt : std::exception {};
  measurer.on_check = [&](const Settings&, bool) {
    if (measurer.checked.size() == 20) throw Interrupt();
  };
  EXPECT_THROW(sweep(kWide), Interrupt);
  const std::vector<Trial> saved = runtime::read_table(path("t")).at(0).trials;
  EXPECT_EQ(saved.size(), 16);

  measurer = {};
  EXPECT_EQ(tuned().config, kBest);
  for (const Trial& trial : saved)
    EXPECT_TRUE(trial.relative < 1 || !measurer.checked.contains(trial.config));
}

TEST_F(Searching, ShardsCoverEveryProblemOnce) {
  std::size_t results = 0;
  for (const char* shard : {"1/4", "2/4", "3/4", "4/4"})
    results += sweep(kSeveral, "t", Shard::parse(shard)).size();
  EXPECT_EQ(results, 3 * 5);
  EXPECT_EQ(runtime::read_table(path("t")).size(), 3 * 5);
  for (const char* bad : {"0/4", "5/4", "4", "1/0", "a/b", ""})
    EXPECT_THROW(Shard::parse(bad), std::invalid_argument) << bad;
}

TEST_F(Searching, AProblemThatCannotBeTunedDoesNotStopTheOthers) {
  measurer.on_pose = [](const Subject& subject) {
    if (has(subject.fields, "classes", "96")) throw runtime::Error(KILN_DEVICE_ERROR, "no memory");
  };
  const auto ended = [](Ending ending, const char* message) {
    return testing::AllOf(Field(&Result::ending, ending),
                          Field(&Result::message, HasSubstr(message)));
  };
  EXPECT_THAT(
      sweep(R"({"op": "jagged_offsets"}
      {"op": "cross_entropy", "classes": 64, "rows": 8, "batch_invariant": true}
      {"op": "cross_entropy", "classes": 64, "rows": 8, "class_start": true}
      {"op": "cross_entropy", "classes": 72, "rows": 0}
      {"op": "cross_entropy", "classes": 96, "rows": 8}
      {"op": "cross_entropy", "classes": 50257, "rows": 8, "alignment": "shifted"})"),
      ElementsAre(ended(Ending::kSkipped, "nothing to choose"),
                  ended(Ending::kSkipped, "nothing to choose"),
                  ended(Ending::kSkipped, "class_start"),
                  ended(Ending::kSkipped, "logits is empty"), ended(Ending::kFailed, "no memory"),
                  ended(Ending::kImproved, "unroll=8")));
}

TEST(Jobs, ANamedOperatorGivesARecordedKernelItsExample) {
  const std::string named = R"({"op": "jagged_sum", "width": [8, 16]})";
  const std::vector<Job> alone = jobs_of(runtime::read_manifest(named));
  ASSERT_EQ(alone.size(), 1);
  const std::string recorded = alone[0].problem.manifest_line();
  EXPECT_THAT(jobs_of(runtime::read_manifest(recorded)),
              ElementsAre(Field(&Job::obstacle, HasSubstr("no tensors"))));
  EXPECT_THAT(jobs_of(runtime::read_manifest(recorded + named)),
              ElementsAre(Field(&Job::obstacle, "")));
}

TEST(Jobs, AnExampleLeadsBackToItsKernel) {
  const auto jobs =
      jobs_of(runtime::read_manifest(R"({"op": "jagged_softmax", "width": 8, "grad": true})"));
  ASSERT_GT(jobs.size(), 1);
  for (const Job& job : jobs)
    EXPECT_EQ(Subject::from_example(job.subject.to_example()).problem().key(), job.problem.key());
}

TEST(Jobs, EachDirectionOfAttentionIsJudgedByItsOwnOutputs) {
  const auto jobs = jobs_of(runtime::read_manifest(R"({"op": "jagged_attention", "grad": true})"));
  ASSERT_EQ(jobs.size(), 2);
  for (const Job& job : jobs) {
    const auto posed = runtime::find_operator(job.subject.op).problem(job.subject.fields).parts();
    ASSERT_EQ(posed.size(), 1);
    EXPECT_EQ(posed[0].key(), job.problem.key());
  }
}

TEST(Spaces, AChoiceThatFollowsFromAnotherCanStillKeepItsDefault) {
  const Job job = jobs_of(runtime::read_manifest(R"({"op": "jagged_sum", "width": 8})")).at(0);
  Candidates candidates(job.problem, codegen::profile_for_arch("sm_90a"));
  codegen::Choices usual;
  for (const codegen::Field& field : candidates.default_plan().config)
    usual[field.name] = {field.text};
  usual["threads"] = {"64"};
  const Settings expected = {{"threads", "64"}, {"resident_blocks", usual["resident_blocks"][0]}};
  EXPECT_THAT(candidates.around({}, usual), ElementsAre(Field(&Candidate::config, expected)));
}

// A misspelt name in a space would look like a group of which nothing fits.
TEST(Spaces, EveryGroupOfEveryOperatorNamesItsChoicesAndOffersCandidates) {
  const codegen::DeviceProfile profile = codegen::profile_for_arch("sm_90a");
  std::set<std::string_view> tunable;
  for (const runtime::Operator* op : runtime::all_operators()) {
    for (const runtime::Benchmark& benchmark : op->benchmarks()) {
      SCOPED_TRACE(std::string(op->name()) + " " + codegen::join(benchmark.problem));
      for (const codegen::AnyProblem& part : op->problem(benchmark.problem).parts()) {
        Candidates candidates(part, profile);
        for (const codegen::Choices& group : candidates.default_plan().space) {
          tunable.insert(op->name());
          EXPECT_FALSE(candidates.around({}, group).empty()) << group.begin()->first;
        }
      }
    }
  }
  EXPECT_THAT(tunable,
              testing::IsSupersetOf({"cross_entropy", "linear_cross_entropy", "jagged_softmax"}));
}

}  // namespace
}  // namespace kiln::test
