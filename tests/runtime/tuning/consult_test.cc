// Which entry of its tables a runtime uses.
#include <gmock/gmock.h>

#include "runtime/tuning/builtin.h"
#include "runtime/tuning/table_file.h"
#include "runtime/tuning/tuning.h"
#include "tests/runtime/fakes/rig.h"
#include "tests/support/scratch.h"

namespace kiln::test {
namespace {

using namespace runtime;
using codegen::Settings;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

TuningEntry entry_for(const Problem& problem, const Settings& config) {
  const codegen::DeviceProfile profile = Machine().profile;
  return {.problem = codegen::AnyProblem(problem).key(),
          .gpu = {"fake", profile},
          .kernels = version_of(codegen::AnyProblem(problem), profile),
          .finished = true,
          .config = config};
}

Problem wide_problem() { return small_problem(32000); }

std::string unroll_in(Rig& rig, const Problem& problem = wide_problem()) {
  const auto& config = rig.call(problem).plan().config;
  return std::ranges::find(config, "unroll", &codegen::Field::name)->text;
}

class Consulting : public testing::Test, protected Scratch {
 protected:
  Consulting() { std::filesystem::create_directory(path("layer")); }

  Options options() const { return {.cache_dir = path("cache"), .cache_path = {path("layer")}}; }

  void save(const char* cache, const TuningTable& entries) const {
    write(path(cache) / "tuning.json", "");
    add_to_table(path(cache) / "tuning.json", entries);
  }

  const TuningEntry tuned = entry_for(wide_problem(), {{"unroll", "2"}});
};

TEST_F(Consulting, AnEntryServesItsOwnProblemAndBucketAlone) {
  save("layer", {tuned});
  Rig rig(options());
  EXPECT_EQ(unroll_in(rig), "2");
  Problem few_rows = wide_problem();
  few_rows.rows = codegen::RowBucket(1000);
  EXPECT_EQ(unroll_in(rig, few_rows), "4");
  EXPECT_EQ(unroll_in(rig, small_problem(32768)), "4");
  EXPECT_EQ(rig.counters().fallbacks, 0);
  EXPECT_THAT(rig.warnings(), IsEmpty());
}

TEST_F(Consulting, TheWritableCachesTableComesFirstAndANamedOneStandsAlone) {
  save("layer", {tuned});
  save("cache", {entry_for(wide_problem(), {{"unroll", "8"}})});
  save("named", {entry_for(wide_problem(), {{"unroll", "1"}})});
  const auto unroll_with = [&](const std::optional<std::filesystem::path>& tuning) {
    Options given = options();
    given.tuning = tuning;
    Rig rig(given);
    return unroll_in(rig);
  };
  EXPECT_EQ(unroll_with(std::nullopt), "8");
  EXPECT_EQ(unroll_with(path("named/tuning.json")), "1");
  EXPECT_EQ(unroll_with(""), "4");
}

TEST_F(Consulting, AnEntryThatDoesNotApplyIsIgnoredWithANote) {
  const auto expect_ignored = [&](const char* note, void (*change)(TuningEntry&)) {
    TuningEntry entry = tuned;
    change(entry);
    save("cache", {entry});
    Rig rig(options());
    EXPECT_EQ(unroll_in(rig), "4");
    EXPECT_THAT(rig.warnings(), ElementsAre(HasSubstr(note)));

    // It hides no entry behind it.
    save("layer", {tuned});
    Rig layered(options());
    EXPECT_EQ(unroll_in(layered), "2");
    save("layer", {});
  };
  expect_ignored("stale", [](TuningEntry& entry) { entry.kernels = "earlier"; });
  expect_ignored("another device, other", [](TuningEntry& entry) { entry.gpu.name = "other"; });
  expect_ignored("16 multiprocessors",
                 [](TuningEntry& entry) { entry.gpu.profile.multiprocessors = 16; });
  expect_ignored("planner refuses", [](TuningEntry& entry) { entry.config["cluster"] = "3"; });
  expect_ignored("not tunable", [](TuningEntry& entry) { entry.config["skip_ignored"] = "0"; });
  expect_ignored("unfinished", [](TuningEntry& entry) {
    entry.finished = false;
    entry.config = {};
  });
}

TEST_F(Consulting, ABadTableNeverFailsACall) {
  write("cache/tuning.json", "{");
  save("layer", {tuned});
  Rig rig(options());
  EXPECT_EQ(unroll_in(rig), "2");
  EXPECT_THAT(rig.warnings(), ElementsAre(HasSubstr("not valid JSON")));

  Rig mistyped({.tuning = path("absent")});
  EXPECT_EQ(unroll_in(mistyped), "4");
  EXPECT_THAT(mistyped.warnings(), ElementsAre(HasSubstr("No such file")));
}

TEST_F(Consulting, TheDefaultStandsInForATunedPlanThatWasNotPrewarmed) {
  Rig(options()).prewarm(wide_problem());
  save("cache", {tuned});
  Options serving = options();
  serving.jit = Jit::kOff;
  Rig rig(serving);
  EXPECT_EQ(unroll_in(rig), "4");
  EXPECT_EQ(rig.counters().fallbacks, 1);
  EXPECT_THAT(rig.services().tuning->notes(), ElementsAre(HasSubstr("is not in effect")));
}

TEST_F(Consulting, AShippedTableServesWhereAnEarlierOnesKernelsAreAbsent) {
  save("layer", {tuned});
  Rig({.cache_dir = path("layer")}).call(wide_problem());
  save("cache", {entry_for(wide_problem(), {{"unroll", "8"}})});
  Options serving = options();
  serving.jit = Jit::kOff;
  Rig rig(serving);
  EXPECT_EQ(unroll_in(rig), "2");
  EXPECT_EQ(rig.counters().fallbacks, 0);
  EXPECT_THAT(rig.warnings(), ElementsAre(HasSubstr("is not in effect")));
}

TEST_F(Consulting, TheLaterSweepServesWhicheverTableHasIt) {
  TuningEntry later = tuned;
  later.date = "2027";
  save("layer", {later});
  save("cache", {entry_for(wide_problem(), {})});
  Rig rig(options());
  EXPECT_EQ(unroll_in(rig), "2");
}

TEST_F(Consulting, AMisspeltLayerIsAWarning) {
  EXPECT_THAT(Rig({.cache_path = {path("layre")}}).warnings(), ElementsAre(HasSubstr("layre")));
}

TEST_F(Consulting, AnArchitectureStandsForEachOfItsModels) {
  TuningTable table(3, tuned);
  table[1].gpu.name = "sibling";
  table[2].gpu = {"older", codegen::profile_for_arch("sm_80")};
  table[2].kernels = version_of(codegen::AnyProblem(wide_problem()), table[2].gpu.profile);
  const Log log("off");
  Tuning tuning(log);
  tuning.add("table", table);
  const auto names_for = [&](const codegen::DeviceModel& model) {
    std::vector<std::string> names;
    for (const TuningEntry* entry : tuning.consult(codegen::AnyProblem(wide_problem()), model))
      names.push_back(entry->gpu.name);
    return names;
  };
  EXPECT_THAT(names_for({"", tuned.gpu.profile}), ElementsAre("fake", "sibling"));
  EXPECT_THAT(names_for(table[1].gpu), ElementsAre("sibling"));
}

// A current entry for the wide problem, and a stale and a foreign one for another.
const TuningTable& shipped() {
  static const TuningTable table = [] {
    TuningTable entries(3, entry_for(small_problem(4096), {{"unroll", "1"}}));
    entries[0] = entry_for(wide_problem(), {{"unroll", "1"}});
    entries[1].kernels = "earlier";
    entries[2].gpu.name = "other";
    return entries;
  }();
  return table;
}

class Builtin : public Consulting {
 protected:
  Builtin() { tuning.add_builtin(shipped); }

  std::vector<Settings> configs_for(const Problem& problem) const {
    std::vector<Settings> configs;
    for (const TuningEntry* entry : tuning.consult(codegen::AnyProblem(problem), tuned.gpu))
      configs.push_back(entry->config);
    return configs;
  }

  std::vector<std::string> warnings;
  const Log log{"warn", [this](kiln_log_level, const char* text) { warnings.emplace_back(text); }};
  Tuning tuning{log};
};

TEST_F(Builtin, ServesCallsAndWarnsOfNothing) {
  EXPECT_FALSE(tuning.empty());
  EXPECT_THAT(configs_for(wide_problem()), ElementsAre(shipped()[0].config));
  EXPECT_THAT(configs_for(small_problem(4096)), IsEmpty());
  EXPECT_THAT(warnings, IsEmpty());
}

TEST_F(Builtin, GivesWayToAUsersEntryEvenIfThatKeepsTheDefault) {
  tuning.add("mine", {entry_for(wide_problem(), {})});
  EXPECT_THAT(configs_for(wide_problem()), ElementsAre(IsEmpty()));
}

TEST_F(Builtin, DoesNotHideThatAUsersEntryIsStale) {
  TuningEntry stale = tuned;
  stale.kernels = "earlier";
  tuning.add("mine", {stale});
  EXPECT_THAT(configs_for(wide_problem()), ElementsAre(shipped()[0].config));
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("stale")));
}

TEST_F(Builtin, ComesLastInEveryRuntimeButOneWithNoTuningOrWithACandidateOnTrial) {
  const auto tables_with = [](const Options& given) { return Services(given).tuning->names(); };
  save("cache", {});
  const std::string mine = path("cache/tuning.json");
  EXPECT_THAT(tables_with(options()), ElementsAre(mine, Tuning::kBuiltinName));
  EXPECT_THAT(tables_with({.tuning = mine}), ElementsAre(mine, Tuning::kBuiltinName));
  EXPECT_THAT(tables_with({.tuning = ""}), IsEmpty());
  EXPECT_THAT(tables_with({.on_trial = std::make_shared<TuningEntry>(tuned)}),
              ElementsAre("the trial"));
}

// Every process that makes a call parses it.
TEST_F(Builtin, TheShippedTableIsReadableAndHoldsWinnersAlone) {
  for (const TuningEntry& entry : builtin_table()) {
    EXPECT_FALSE(entry.config.empty());
    EXPECT_THAT(entry.trials, IsEmpty());
  }
}

TEST(KernelVersion, FollowsTheSourceItsHeadersAndTheGrid) {
  const codegen::Plan plan = wide_problem().plan(Machine().profile, {});
  std::vector<codegen::Plan> others(3, plan);
  others[0].launches[0].kernel.set_flag("kNew", true);
  others[1].launches[0].kernel.header = "ops/scale/scale.cuh";
  others[2].launches[0].chunks.steps += 1;
  for (const codegen::Plan& other : others)
    EXPECT_NE(version_of(other, Machine().profile), version_of(plan, Machine().profile));
}

}  // namespace
}  // namespace kiln::test
