// The tuning table's format, its merging and its file.
#include <gmock/gmock.h>

#include <sys/resource.h>
#include <sys/stat.h>

#include <list>
#include <thread>

#include "runtime/support/text.h"
#include "runtime/tuning/table_file.h"
#include "runtime/tuning/table_format.h"
#include "tests/support/processes.h"
#include "tests/support/scratch.h"

namespace kiln::test {
namespace {

namespace fs = std::filesystem;
using namespace runtime;
using codegen::Settings;
using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr std::string_view kFirstFormat = R"({"version": 1, "entries": [
  {
    "problem": {"op": "toy", "classes": 64, "expression": "007", "grad": true},
    "gpu": {"name": "A \"B\"", "arch": "sm_90a", "max_cluster": 16, "multiprocessors": 114, "overlaps_launches": true, "shared_bytes_per_block": 232448},
    "kernels": "0123456789012345",
    "finished": true,
    "config": {"residence": "memory", "unroll": 2},
    "microseconds": 7.5,
    "default_microseconds": 10,
    "noise": 0.02,
    "example": {"op": "toy", "classes": 64},
    "ceiling": "copy",
    "ceiling_microseconds": 7,
    "trials": [
      {"config": {"unroll": 2}, "outcome": "timed", "relative": 0.75, "rounds": 15},
      {"config": {"unroll": 8}, "outcome": "hung", "message": "no answer"}]
  }
]}
)";

constexpr std::string_view kAsWritten =
    R"({"version":2,"entries":[)"
    "\n"
    R"({"problem":{"op":"toy","classes":64,"expression":"007","grad":true},)"
    R"("gpu":{"name":"A \"B\"","arch":"sm_90a","max_cluster":16,"multiprocessors":114,)"
    R"("overlaps_launches":true,"shared_bytes_per_block":232448},)"
    R"("kernels":"0123456789012345","finished":true,"config":{"residence":"memory","unroll":2},)"
    R"("microseconds":7.5,"default_microseconds":10,"noise":0.02,)"
    R"("example":{"op":"toy","classes":64},"ceiling":"copy","ceiling_microseconds":7,)"
    R"("trials":[{"config":{"unroll":2},"outcome":"timed","relative":0.75,"rounds":15},)"
    R"({"config":{"unroll":8},"outcome":"hung","message":"no answer"}]})"
    "\n]}\n";

TuningEntry entry_for(int classes) {
  TuningEntry entry = parse_table(kFirstFormat).at(0);
  entry.problem["classes"] = std::to_string(classes);
  return entry;
}

std::string changed(std::string_view from, std::string_view to) {
  std::string text(kFirstFormat);
  return text.replace(text.find(from), from.size(), to);
}

// Users keep their tables, so this text must be readable for good.
TEST(TableFormat, ReadsAndWritesTheFirstFormat) {
  const TuningTable table = parse_table(kFirstFormat);
  ASSERT_EQ(table.size(), 1);
  EXPECT_TRUE(is_same_model(table[0].gpu, {"A \"B\"", codegen::profile_for_gpu(90, 114, 232448)}));
  EXPECT_EQ(table[0].config, (Settings{{"residence", "memory"}, {"unroll", "2"}}));
  EXPECT_EQ(table[0].microseconds, 7.5);
  EXPECT_EQ(table[0].trials.at(1).outcome, Outcome::kHung);
  EXPECT_EQ(format_table(table), kAsWritten);
}

TEST(TableFormat, TakesWhatOtherToolsMakeOfIt) {
  for (const std::string& text :
       {std::string(kAsWritten), changed(R"("classes": 64)", R"("classes": 64.0)"),
        changed(R"("unroll": 2})", "\"unroll\": \"2\"}\r\n")}) {
    EXPECT_EQ(format_table(parse_table(text)), kAsWritten);
  }
}

TEST(TableFormat, PassingOverTheTrialsLosesNothingElse) {
  TuningTable table = {entry_for(1), entry_for(2)};
  table[0].trials[1].message = R"(a[ ]] "] \)";
  table[0].ceiling = R"( "trials": [ )";
  table[0].config["trials"] = "3";
  const std::string text = format_table(table);
  for (TuningEntry& entry : table) entry.trials.clear();
  EXPECT_EQ(format_table(parse_table_without_trials(text)), format_table(table));
  EXPECT_EQ(parse_table_without_trials(changed("\"hung\"", "[\"not even read\"]")).size(), 1);
  EXPECT_THAT([] { parse_table_without_trials(std::string(kFirstFormat) + "?"); },
              ThrowsMessage<std::invalid_argument>(HasSubstr("line 19")));
}

TEST(TableFormat, ARefusalNamesThePlaceAndTheCause) {
  const std::vector<std::pair<std::string, const char*>> cases = {
      {changed(R"("version": 1)", R"("version": 3)"), "needs a later release"},
      {std::string(kFirstFormat.substr(0, 200)), "not valid JSON"},
      {R"({"op": "cross_entropy"})", "a tuning table is an object"},
      {std::string(100'000, '['), "nests more than"},
      {changed("\"noise\"", "\"nose\""), "item 1 of entries: unknown member 'nose'"},
      {changed(R"("finished": true,)", ""), "finished is missing"},
      {changed("\"noise\"", "\"ceiling\""), "'ceiling' is given twice"},
      {changed("\"grad\"", "\"classes\""), "'classes' is given twice"},
      {changed("\n]}", "], \"entries\": []}"), "'entries' is given twice"},
      {std::string(kFirstFormat) + '\0' + "more", "is a NUL"},
      {changed("7.5", "-1"), "microseconds is '-1'"},
      {changed("114", "0"), "multiprocessors is '0'"},
      {changed("\"hung\"", "\"late\""), "item 2 of trials: outcome is 'late'"},
      {changed("\"memory\"", "[]"), "a member of config is '[]'"}};
  for (const auto& [text, message] : cases) {
    EXPECT_THAT([&given = text] { parse_table(given); },
                ThrowsMessage<std::invalid_argument>(HasSubstr(message)));
  }
}

TEST(TableFormat, AnEntryForALaterMinorVersionMatchesThatDevice) {
  EXPECT_TRUE(is_same_model(parse_table(changed("sm_90a", "sm_103")).at(0).gpu,
                            {"A \"B\"", codegen::profile_for_gpu(103, 114, 232448)}));
}

TEST(Merging, KeepsTheFurtherResultAndEveryTrialInAnyOrder) {
  TuningEntry unfinished = entry_for(1);
  unfinished.finished = false;
  unfinished.microseconds = 1;
  unfinished.trials = {{.config = {{"unroll", "1"}}}};
  const TuningEntry slower = entry_for(1);
  TuningEntry faster = entry_for(1);
  faster.config = {{"unroll", "4"}};
  faster.microseconds = 5;
  faster.date = "2027";
  const std::vector entries = {unfinished, slower, faster};
  std::vector order = {0, 1, 2};
  do {
    TuningTable table;
    for (const int i : order) merge(table, {entries[i]});
    ASSERT_EQ(table.size(), 1);
    EXPECT_EQ(table[0].config, faster.config);
    EXPECT_EQ(table[0].trials.size(), 3);
  } while (std::ranges::next_permutation(order).found);
}

// Of both orders, which must agree.
TuningEntry merged(const TuningEntry& a, const TuningEntry& b) {
  TuningTable forwards = {a};
  TuningTable backwards = {b};
  merge(forwards, {b});
  merge(backwards, {a});
  EXPECT_EQ(format_table(forwards), format_table(backwards));
  return forwards.at(0);
}

TEST(Merging, AConfigurationThatWentWrongAnywhereCannotWin) {
  for (const Outcome outcome : {Outcome::kWrong, Outcome::kFaulted, Outcome::kHung}) {
    TuningEntry fast = entry_for(1);
    fast.config = fast.trials[0].config;
    TuningEntry wary = fast;
    wary.trials[0].outcome = outcome;
    wary.config = {{"unroll", "4"}};
    wary.microseconds = 9;
    EXPECT_EQ(merged(fast, wary).config, wary.config);
    EXPECT_EQ(merged(fast, wary).trials[0].outcome, outcome);

    const TuningEntry begun = {.problem = fast.problem,
                               .gpu = fast.gpu,
                               .kernels = fast.kernels,
                               .trials = {wary.trials[0]}};
    const TuningEntry reopened = merged(fast, begun);
    EXPECT_THAT(reopened.config, testing::IsEmpty());
    EXPECT_FALSE(reopened.finished);
    EXPECT_EQ(reopened.trials[0].outcome, outcome);
  }
}

TEST(Merging, ABudgetedWinnerOutlastsALongerSearchWithNoFinal) {
  TuningEntry budgeted = entry_for(1);
  budgeted.finished = false;
  TuningEntry interrupted = budgeted;
  interrupted.config = {};
  interrupted.microseconds = interrupted.default_microseconds = 0;
  interrupted.trials.push_back({.config = {{"unroll", "1"}}});
  EXPECT_EQ(merged(budgeted, interrupted).config, budgeted.config);
  EXPECT_EQ(merged(budgeted, interrupted).trials.size(), 3);
}

TEST(Merging, TheLaterSweepWinsThoughItGainsLess) {
  TuningEntry later = entry_for(1);
  later.date = "2027-02-01T00:00:00.000Z";
  later.config = {};
  later.microseconds = later.default_microseconds;
  for (const char* date : {"", "2027-01-31T23:59:59.999Z"}) {
    TuningEntry earlier = entry_for(1);
    earlier.date = date;
    EXPECT_EQ(merged(earlier, later).date, later.date);
    EXPECT_THAT(merged(earlier, later).config, testing::IsEmpty());
  }
}

TEST(Merging, TimesOfAnotherExampleAreLeftOut) {
  TuningEntry other = entry_for(1);
  other.finished = false;
  other.example["rows"] = "2000";
  other.trials = {{.config = {{"unroll", "1"}}}};
  EXPECT_EQ(format_table({merged(entry_for(1), other)}), format_table({entry_for(1)}));
}

TEST(Merging, KeepsOtherDevicesAndReleasesApart) {
  TuningTable others(4, entry_for(1));
  others[0].gpu.name = "C";
  others[1].gpu.profile.multiprocessors = 132;
  others[2].kernels = "later";
  TuningTable table = {entry_for(1)};
  merge(table, others);
  EXPECT_EQ(table.size(), 4);
}

// Each takes about a second, and would take many minutes if it compared every pair.
TEST(Merging, TakesNoQuadraticTimeInEntriesOrTrials) {
  constexpr int kCount = 100'000;
  const auto merges_to = [](std::size_t entries, std::size_t trials, const auto& vary) {
    return Child([&] {
             const rlimit seconds = {40, 40};
             ASSERT_EQ(setrlimit(RLIMIT_CPU, &seconds), 0);
             TuningTable many(kCount, {.problem = {}, .gpu = {}, .kernels = ""});
             for (int i = 0; i < kCount; ++i) vary(many[i], Settings{{"n", std::to_string(i)}});
             TuningTable table;
             merge(table, many);
             merge(table, many);
             ASSERT_EQ(table.size(), entries);
             EXPECT_EQ(table[0].trials.size(), trials);
           })
        .succeeds();
  };
  EXPECT_TRUE(
      merges_to(kCount, 0, [](TuningEntry& entry, const Settings& n) { entry.problem = n; }));
  EXPECT_TRUE(
      merges_to(1, kCount, [](TuningEntry& entry, const Settings& n) { entry.trials = {{n}}; }));
}

class TableFile : public testing::Test, protected Scratch {};

TEST_F(TableFile, IsReadAsPeopleSaveIt) {
  std::string utf16 = "\xff\xfe";
  for (const char c : kFirstFormat) utf16 += {c, '\0'};
  for (const std::string& text : {"\xef\xbb\xbf" + std::string(kFirstFormat), utf16}) {
    write("t", text);
    EXPECT_EQ(read_results(path("t")).size(), 1);
    add_to_table(path("t"), {});
    EXPECT_EQ(read("t"), kAsWritten);
  }
  for (const char* blank : {"", "\n", "\xef\xbb\xbf", "\xef\xbb\xbf\r\n", "\xff\xfe"}) {
    write("t", blank);
    EXPECT_THAT(read_table(path("t")), testing::IsEmpty());
  }
  write("t", utf16.substr(2));
  EXPECT_THAT([&] { read_table(path("t")); },
              ThrowsMessage<std::invalid_argument>(HasSubstr("UTF-16 with a byte order mark")));
}

TEST_F(TableFile, ConcurrentWritersLoseNothing) {
  constexpr int kWriters = 6;
  constexpr int kEach = 8;
  std::list<Child> writers;
  for (int writer = 0; writer < kWriters; ++writer) {
    writers.emplace_back([&] {
      for (int i = 0; i < kEach; ++i) {
        add_to_table(path("t"), {entry_for(writer * kEach + i)});
        EXPECT_GT(read_table(path("t")).size(), i);
      }
    });
  }
  for (Child& writer : writers) EXPECT_TRUE(writer.succeeds());
  EXPECT_EQ(read_table(path("t")).size(), kWriters * kEach);
}

TEST_F(TableFile, AWriterSeesWhatOthersWriteBetweenItsTurns) {
  TableWriter writer(path("t"));
  writer.add({entry_for(1)});
  add_to_table(path("t"), {entry_for(2)});
  writer.add({entry_for(3)});
  TuningEntry faster = entry_for(1);
  faster.microseconds = 1;
  writer.add({faster});
  EXPECT_EQ(read("t"), format_table({faster, entry_for(2), entry_for(3)}));
}

TEST_F(TableFile, APipeIsReadForAMergeButHoldsUpNoRuntime) {
  ASSERT_EQ(mkfifo(path("pipe").c_str(), S_IRWXU), 0);
  const auto refusal = ThrowsMessage<std::invalid_argument>(HasSubstr("not a regular file"));
  EXPECT_THAT([&] { read_results(path("pipe")); }, refusal);
  EXPECT_THAT([&] { add_to_table(path("pipe"), {}); }, refusal);
  const std::jthread feeder([&] { write("pipe", kFirstFormat); });
  EXPECT_EQ(format_table(read_table(path("pipe"))), kAsWritten);
}

TEST_F(TableFile, AFileThatIsNoTableIsLeftAlone) {
  write("t", "my notes");
  EXPECT_THAT([&] { add_to_table(path("t"), {entry_for(1)}); },
              ThrowsMessage<std::invalid_argument>(HasSubstr(path("t").string())));
  EXPECT_EQ(read("t"), "my notes");
}

TEST_F(TableFile, TheLimitHoldsForReadingAndForWriting) {
  write("t", kFirstFormat);
  TuningEntry large = entry_for(1);
  large.ceiling.assign(kMaxTextBytes, 'x');
  const auto refusal = ThrowsMessage<std::invalid_argument>(HasSubstr("limit of 16 MiB"));
  EXPECT_THAT([&] { add_to_table(path("t"), {large}); }, refusal);
  EXPECT_EQ(read("t"), kFirstFormat);
  fs::resize_file(path("t"), kMaxTextBytes + 1);
  EXPECT_THAT([&] { read_table(path("t")); }, refusal);
}

TEST_F(TableFile, ALinkStaysALink) {
  write("real", kFirstFormat);
  fs::create_symlink("real", path("link"));
  add_to_table(path("link"), {entry_for(1)});
  EXPECT_TRUE(fs::is_symlink(path("link")));
  EXPECT_EQ(read_table(path("real")).size(), 2);

  fs::create_symlink("absent", path("dangling"));
  add_to_table(path("dangling"), {entry_for(1)});
  EXPECT_EQ(read_table(path("absent")).size(), 1);
}

}  // namespace
}  // namespace kiln::test
