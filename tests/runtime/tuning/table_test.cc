// The tuning table's format, its merging and its file.
#include <gmock/gmock.h>

#include <list>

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
    "example": "toy classes=64",
    "ceiling": "copy",
    "ceiling_microseconds": 7,
    "trials": [
      {"config": {"unroll": 2}, "outcome": "timed", "relative": 0.75, "rounds": 15},
      {"config": {"unroll": 8}, "outcome": "hung", "message": "no answer"}]
  }
]}
)";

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
  EXPECT_EQ(format_table(table), kFirstFormat);
}

TEST(TableFormat, TakesWhatOtherToolsMakeOfIt) {
  for (const std::string& text : {"\xef\xbb\xbf" + std::string(kFirstFormat),
                                  changed(R"("classes": 64)", R"("classes": 64.0)"),
                                  changed(R"("unroll": 2})", "\"unroll\": \"2\"}\r\n")}) {
    EXPECT_EQ(format_table(parse_table(text)), kFirstFormat);
  }
  EXPECT_THAT(parse_table("\n"), testing::IsEmpty());
}

TEST(TableFormat, ARefusalNamesThePlaceAndTheCause) {
  const std::vector<std::pair<std::string, const char*>> cases = {
      {changed(R"("version": 1)", R"("version": 2)"), "needs a later release"},
      {std::string(kFirstFormat.substr(0, 200)), "not valid JSON"},
      {R"({"op": "cross_entropy"})", "a tuning table is an object"},
      {std::string(100'000, '['), "nests more than"},
      {changed("\"noise\"", "\"nose\""), "item 1 of entries: unknown member 'nose'"},
      {changed(R"("finished": true,)", ""), "finished is missing"},
      {changed("7.5", "-1"), "microseconds is '-1'"},
      {changed("114", "0"), "multiprocessors is '0'"},
      {changed("\"hung\"", "\"late\""), "item 2 of trials: outcome is 'late'"},
      {changed("\"memory\"", "[]"), "a member of config is '[]'"}};
  for (const auto& [text, message] : cases) {
    EXPECT_THAT([&given = text] { parse_table(given); },
                ThrowsMessage<std::invalid_argument>(HasSubstr(message)));
  }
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
  const std::vector entries = {unfinished, slower, faster};
  std::vector order = {0, 1, 2};
  do {
    TuningTable table;
    for (const int i : order) merge(table, entries[i]);
    ASSERT_EQ(table.size(), 1);
    EXPECT_EQ(table[0].config, faster.config);
    EXPECT_EQ(table[0].trials.size(), 3);
  } while (std::ranges::next_permutation(order).found);
}

TEST(Merging, KeepsOtherDevicesAndReleasesApart) {
  TuningTable others(4, entry_for(1));
  others[0].gpu.name = "C";
  others[1].gpu.profile.multiprocessors = 132;
  others[2].kernels = "later";
  TuningTable table = {entry_for(1)};
  for (const TuningEntry& entry : others) merge(table, entry);
  EXPECT_EQ(table.size(), 4);
}

class TableFile : public testing::Test, protected Scratch {};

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

TEST_F(TableFile, AFileThatIsNoTableIsLeftAlone) {
  write("t", "my notes");
  EXPECT_THAT([&] { add_to_table(path("t"), {entry_for(1)}); },
              ThrowsMessage<std::invalid_argument>(HasSubstr(path("t").string())));
  EXPECT_EQ(read("t"), "my notes");
}

TEST_F(TableFile, TheLimitHoldsForReadingAndForWriting) {
  write("t", kFirstFormat);
  TuningEntry large = entry_for(1);
  large.example.assign(kMaxTableBytes, 'x');
  const auto refusal = ThrowsMessage<std::invalid_argument>(HasSubstr("limit of 16 MiB"));
  EXPECT_THAT([&] { add_to_table(path("t"), {large}); }, refusal);
  EXPECT_EQ(read("t"), kFirstFormat);
  fs::resize_file(path("t"), kMaxTableBytes + 1);
  EXPECT_THAT([&] { read_table(path("t")); }, refusal);
}

TEST_F(TableFile, ALinkStaysALink) {
  write("real", kFirstFormat);
  fs::create_symlink("real", path("link"));
  add_to_table(path("link"), {entry_for(1)});
  EXPECT_TRUE(fs::is_symlink(path("link")));
  EXPECT_EQ(read_table(path("real")).size(), 2);
}

}  // namespace
}  // namespace kiln::test
