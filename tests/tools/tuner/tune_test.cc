// Tuning real kernels, as a user does. No test depends on which candidate is fastest: a budget that
// is spent at once leaves one heat, and a test then names the winner itself.
#include <gmock/gmock.h>
#include <sys/stat.h>

#include "runtime/api/boundary.h"
#include "runtime/ops/registry.h"
#include "runtime/tuning/builtin.h"
#include "runtime/tuning/table_file.h"
#include "runtime/tuning/table_format.h"
#include "tests/support/kernel_test.h"
#include "tests/support/scratch.h"
#include "tools/bench/example.h"
#include "tools/safetensors/file.h"
#include "tools/tuner/sweep.h"

namespace kiln::test {
namespace {

namespace fs = std::filesystem;
using codegen::Settings;
using runtime::Trial;
using runtime::TuningEntry;
using testing::AllOf;
using testing::Each;
using testing::Field;
using testing::HasSubstr;
using testing::Not;

constexpr const char* kLoss =
    R"({"op": "cross_entropy", "classes": 64, "rows": 4, "dtype": "fp32", "reduction": "none"})";

class Tune : public KernelTest, protected Scratch {
 protected:
  Tune() { write("m", kLoss); }

  static std::string device() { return on_gpu() ? "cuda:0" : "host"; }

  std::string succeed(const std::string& arguments, const std::string& environment = "") const {
    const Outcome outcome = kiln(arguments, environment);
    EXPECT_EQ(outcome.status, 0) << outcome.errors;
    return outcome.out + outcome.errors;
  }

  void expect_refusal(const std::string& arguments, const char* message) const {
    const Outcome outcome = kiln(arguments);
    EXPECT_EQ(outcome.status, 2) << arguments;
    EXPECT_THAT(outcome.errors, HasSubstr(message));
  }

  TuningEntry expect_one_good_heat(const char* table) const {
    const TuningEntry entry = runtime::read_table(path(table)).at(0);
    EXPECT_FALSE(entry.finished);
    EXPECT_GT(entry.default_microseconds, 0);
    EXPECT_EQ(entry.trials.size(), 8);
    EXPECT_THAT(entry.trials,
                Each(AllOf(Field(&Trial::message, ""), Field(&Trial::relative, testing::Gt(0)))));
    return entry;
  }

  static TuningEntry entry_for(const std::string& manifest, const Settings& config) {
    const runtime::Device& place = executor().device();
    const auto problem = tuner::jobs_of(runtime::read_manifest(manifest)).at(0).problem;
    return {.problem = problem.key(),
            .gpu = {place.name(), place.profile()},
            .kernels = runtime::version_of(problem, place.profile()),
            .finished = true,
            .config = config};
  }

  void save_zeros_for_the_loss() const {
    const auto zeros = [](std::size_t, std::span<char> piece) { std::ranges::fill(piece, 0); };
    const std::vector<std::int64_t> shape = {4, 64};
    const std::vector<std::int64_t> rows = {4};
    const std::vector<safetensors::Source> sources = {
        {"logits", {kDLFloat, 32, 1}, shape, 4 * 64 * sizeof(float), zeros},
        {"target", {kDLInt, 64, 1}, rows, 4 * sizeof(std::int64_t), zeros}};
    safetensors::write(path("in"), sources);
  }
};

TEST_F(Tune, ThenPrewarmThenServeWithNoCompiler) {
  EXPECT_THAT(succeed("tune m --budget 1e-9 --table t --report r.html --json --device " + device()),
              HasSubstr(R"("finished":false)"));
  TuningEntry entry = expect_one_good_heat("t");
  EXPECT_EQ(entry.ceiling, "copy");
  EXPECT_THAT(read("r.html"), HasSubstr(codegen::join(entry.trials[0].config)));
  entry.config = entry.trials[0].config;
  write("t", runtime::format_table({entry}));

  const std::string arch = executor().device().profile().arch;
  succeed("prewarm m --table t --arch " + arch, "KILN_CACHE_DIR=shipped");
  save_zeros_for_the_loss();
  const std::string serving = "KILN_CACHE_DIR=empty KILN_CACHE_PATH=shipped KILN_JIT=off";
  const auto problem = runtime::read_manifest(kLoss).items.at(0).problem;
  const std::string choices = codegen::join(problem.plan(entry.gpu.profile, entry.config).config);
  EXPECT_THAT(succeed("run cross_entropy in -o out --reduction none --json --device " + device(),
                      serving + " KILN_LOG=info"),
              AllOf(HasSubstr(R"("compiled":0)"), HasSubstr("the tuned plan " + choices)));
  EXPECT_THAT(succeed("explain m --device " + device(), serving),
              AllOf(HasSubstr("tuned    " + choices), HasSubstr("shipped/tuning.json says"),
                    HasSubstr("timed on cross_entropy classes=64")));
}

TEST_F(Tune, TheApiTunesAJaggedKernel) {
  std::vector<std::string> messages;
  std::size_t total = 0;
  kiln::tune({.manifest = R"({"op": "jagged_sum", "width": 8, "rows": 3000, "segments": 3})",
              .device = device(),
              .budget_seconds = 1e-9,
              .program = program(),
              .progress = [&](std::size_t /*done*/, std::size_t all) { total = all; }},
             {.cache_dir = path("cache"),
              .log = [&](kiln_log_level, const char* text) { messages.emplace_back(text); }});
  EXPECT_EQ(expect_one_good_heat("cache/tuning.json").problem.at("op"), "jagged_evaluate");
  EXPECT_EQ(total, 1);
  EXPECT_THAT(messages, testing::ElementsAre(HasSubstr("unfinished jagged_sum")));
}

TEST_F(Tune, TheApiPassesOnTheCommandsErrors) {
  const auto fails = [&](kiln_status status, const char* message, const TuneArgs& args) {
    EXPECT_THAT([&] { kiln::tune(args, {.cache_dir = path("cache")}); },
                testing::Throws<Error>(AllOf(testing::Property(&Error::status, status),
                                             testing::Property(&Error::what, HasSubstr(message)))));
  };
  fails(KILN_INVALID_ARGUMENT, "the manifest, line 1", {.manifest = R"({"op": "none"})"});
  fails(KILN_INVALID_ARGUMENT, "shard is '0/2'",
        {.manifest = kLoss, .shard = "0/2", .program = program()});
  fails(KILN_UNAVAILABLE, "needs the kiln command", {.manifest = kLoss, .program = path("absent")});
}

TEST_F(Tune, ASizeQueryCoversATunedPlanThatNeedsMore) {
  const Settings fields = {{"width", "1"}, {"rows", "20000"}, {"segments", "3"}};
  runtime::add_to_table(path("t"),
                        {entry_for(R"({"op": "jagged_sum", "width": 1})", {{"steps", "1"}})});
  Runtime usual({.tuning = ""});
  Runtime tuned({.tuning = path("t")});
  const runtime::Operator& op = runtime::find_operator("jagged_sum");
  runtime::TensorSet tensors(executor().device());
  const runtime::BoundCall call =
      bench::bind_example(*usual.handle(), executor(), op, op.example(fields), tensors);
  const auto call_with = [&](std::size_t bytes) {
    const runtime::Buffer workspace = executor().device().allocate(bytes);
    call.enqueue(*tuned.handle(), {sizeof(kiln_call), nullptr, workspace.get(), bytes, nullptr});
    tuned.check_faults(device_id());
  };
  // It needs all that the query gives, and that does not depend on the tuning.
  const std::size_t bytes = call.workspace_bytes(*usual.handle());
  EXPECT_NO_THROW(call_with(bytes));
  EXPECT_THROW(call_with(bytes - 1), std::invalid_argument);
}

TEST_F(Tune, ShippingATableLosesNoLaterEntryOfTheCaches) {
  TuningEntry later = entry_for(kLoss, {{"unroll", "2"}});
  later.date = "2027";
  write("cache/tuning.json", runtime::format_table({later}));
  write("t", runtime::format_table({entry_for(kLoss, {{"unroll", "1"}})}));
  const std::string arch = " --arch " + later.gpu.profile.arch;
  EXPECT_THAT(succeed("prewarm m --table t" + arch), HasSubstr("stays in effect"));
  EXPECT_EQ(read("cache/tuning.json"), runtime::format_table({later}));
  succeed("check cache m --strict" + arch);
}

TEST_F(Tune, PrewarmAndExplainTellOfEntriesThatTheyIgnore) {
  TuningEntry stale = entry_for(kLoss, {{"unroll", "2"}});
  stale.kernels = "earlier";
  TuningEntry foreign = stale;
  foreign.gpu = {"Other GPU", codegen::profile_for_arch("sm_120")};
  runtime::add_to_table(path("t"), {stale, foreign});
  const auto notes = AllOf(HasSubstr("it is stale"), HasSubstr("another device, Other GPU"));
  EXPECT_THAT(succeed("explain m --table t --device " + device()),
              AllOf(notes, HasSubstr("  default  threads_per_row="), Not(HasSubstr("unroll=2"))));
  EXPECT_THAT(succeed("prewarm m --table t --arch " + stale.gpu.profile.arch), notes);
  EXPECT_THAT(
      succeed(R"(explain m --table t --json --gpu '{"name": "Other GPU", "arch": "sm_120"}')"),
      AllOf(HasSubstr(R"("tuned":false)"), HasSubstr("another device, " + stale.gpu.name)));
}

TEST_F(Tune, ExplainNamesTheBuiltinTableAndOneThatItCannotRead) {
  write("t", "{");
  EXPECT_THAT(kiln("explain m --table t --device " + device()).out,
              AllOf(HasSubstr("no entry to use in the built-in table"),
                    HasSubstr("ignored  cannot use the tuning table")));
}

TEST_F(Tune, TheBuiltinTableFitsTheseKernels) {
  runtime::add_to_table(path("t"), runtime::builtin_table());
  succeed("merge t --winners --table usable");
  EXPECT_EQ(read("usable"), read("t"))
      << "renew or delete the stale entries; see docs/architecture.md";
}

TEST_F(Tune, MergeCanTakeTheUsableWinnersAlone) {
  runtime::TuningTable table(5, entry_for(kLoss, {{"unroll", "2"}}));
  for (std::size_t i = 0; i < table.size(); ++i) table[i].gpu.name += std::to_string(i);
  const TuningEntry bare = table[0];
  table[0].trials = {{.config = bare.config}};
  table[1].config = {};
  table[2].kernels = "earlier";
  table[3].config["unroll"] = "99";
  runtime::add_to_table(path("t"), table);
  table[4].config = {};
  table[4].trials = {{.config = bare.config, .outcome = runtime::Outcome::kWrong}};
  runtime::add_to_table(path("u"), {table[4]});
  succeed("merge t u --winners --table shipped");
  EXPECT_EQ(read("shipped"), runtime::format_table({bare}));
}

TEST_F(Tune, AReportGoesThroughALinkAndReplacesNoPipe) {
  write("t", "");
  fs::create_symlink("page", path("link"));
  succeed("merge t --table merged --report link");
  EXPECT_TRUE(fs::is_symlink(path("link")));
  EXPECT_THAT(read("page"), HasSubstr("<html"));
  fs::create_symlink("new", path("trap"));
  expect_refusal("merge t --table new --report trap", "would replace");
  ASSERT_EQ(mkfifo(path("pipe").c_str(), S_IRWXU), 0);
  expect_refusal("merge t --table merged --report pipe", "not a regular file");
  EXPECT_TRUE(fs::is_fifo(path("pipe")));
}

TEST_F(Tune, BadInputIsRefusedAndLosesNothing) {
  const std::string tune = "tune m --device " + device();
  write("notes", "mine");
  runtime::add_to_table(path("t"), {entry_for(kLoss, {})});
  const std::string table = read("t");
  expect_refusal(tune + " --table notes", "not valid JSON");
  expect_refusal(tune + " --table t --report ./t", "would replace");
  expect_refusal(tune + " --report m", "would replace");
  expect_refusal(tune + " --table ''", "must name a file");
  expect_refusal(tune + " --budget 0", "budget is '0'");
  expect_refusal(tune + " --timeout nan", "timeout is 'nan'");
  expect_refusal("tune m --device tpu", "--device is 'tpu'");
  expect_refusal("merge t notes --table merged", "notes");
  expect_refusal("merge t absent --table merged", "No such file");
  EXPECT_EQ(read("notes"), "mine");
  EXPECT_EQ(read("t"), table);
  EXPECT_EQ(read("m"), kLoss);
  EXPECT_FALSE(fs::exists(path("merged")));
}

}  // namespace
}  // namespace kiln::test
