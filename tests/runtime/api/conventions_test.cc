// What holds for every function of the C API, and the options of a runtime.
#include <gmock/gmock.h>
#include <spdlog/sinks/ostream_sink.h>
#include <spdlog/spdlog.h>

#include <cstddef>
#include <sstream>
#include <thread>

#include "runtime/api/boundary.h"
#include "runtime/support/counters.h"
#include "tests/runtime/fakes/call.h"
#include "tests/support/processes.h"

namespace kiln::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

// A struct as a later kiln.h might have it.
template <class Struct>
struct Later {
  Struct known = {};
  std::uint64_t added = 0;

  Later() { known.struct_size = sizeof(Later); }
};

kiln_status try_create(const kiln_runtime_options& options) {
  kiln_runtime* created = nullptr;
  const kiln_status status = kiln_runtime_create(&options, &created);
  EXPECT_EQ(created != nullptr, status == KILN_OK);
  kiln_runtime_destroy(created);
  return status;
}

void expect_refusal(kiln_status status, const std::string& message) {
  EXPECT_EQ(status, KILN_INVALID_ARGUMENT);
  EXPECT_THAT(kiln_last_error(), HasSubstr(message));
}

TEST(StructSize, AnOlderStructIsReadOnlyAsFarAsItGoes) {
  kiln_runtime_options options{};
  options.jit = "nonsense";
  options.struct_size = offsetof(kiln_runtime_options, jit);
  EXPECT_EQ(try_create(options), KILN_OK);
  options.struct_size = sizeof options;
  expect_refusal(try_create(options), "jit (KILN_JIT) is 'nonsense', but must be one of on, off");
}

TEST(StructSize, ALaterStructIsRefusedOnlyIfItSetsALaterField) {
  Later<kiln_runtime_options> options;
  EXPECT_EQ(try_create(options.known), KILN_OK);
  options.added = 1;
  expect_refusal(try_create(options.known), "needs a later version");
}

TEST(StructSize, AForgottenSizeIsRefused) {
  expect_refusal(try_create({}), "options->struct_size is 0");
}

TEST(StructSize, AnOutputIsWrittenAsFarAsItGoes) {
  const Runtime runtime;
  kiln_counters older{};
  older.struct_size = offsetof(kiln_counters, misses);
  older.hits = older.misses = 7;
  EXPECT_EQ(kiln_get_counters(runtime.handle(), &older), KILN_OK);
  EXPECT_EQ(older.hits, 0);
  EXPECT_EQ(older.misses, 7);

  Later<kiln_counters> later;
  later.added = 7;
  EXPECT_EQ(kiln_get_counters(runtime.handle(), &later.known), KILN_OK);
  EXPECT_EQ(later.known.struct_size, sizeof later);
  EXPECT_EQ(later.added, 0);
}

TEST(NullArguments, AreNamed) {
  const Runtime owner;
  kiln_runtime* const runtime = owner.handle();
  const Later<kiln_cross_entropy_args> args;
  const Later<kiln_prewarm_args> prewarm;
  expect_refusal(kiln_runtime_create(nullptr, nullptr), "runtime must not be null");
  expect_refusal(kiln_get_counters(runtime, nullptr), "counters must not be null");
  expect_refusal(kiln_get_metrics(runtime, nullptr), "text must not be null");
  expect_refusal(kiln_wait_for_compiles(nullptr), "runtime must not be null");
  expect_refusal(kiln_prewarm(runtime, nullptr), "args must not be null");
  expect_refusal(kiln_prewarm(runtime, &prewarm.known), "manifest must not be null");
  expect_refusal(kiln_check_faults(nullptr, gpu(), nullptr, nullptr), "runtime must not be null");
  expect_refusal(kiln_load(runtime, nullptr, gpu(), nullptr), "manifest must not be null");
  expect_refusal(kiln_cross_entropy(runtime, nullptr, nullptr), "args must not be null");
  expect_refusal(kiln_cross_entropy(nullptr, &args.known, nullptr), "runtime must not be null");
}

TEST(LastError, BelongsToItsThreadAndOutlastsASuccess) {
  const Runtime runtime;
  kiln_get_metrics(runtime.handle(), nullptr);
  std::thread([] {
    EXPECT_STREQ(kiln_last_error(), "");
    expect_refusal(kiln_wait_for_compiles(nullptr), "runtime");
  }).join();
  EXPECT_EQ(kiln_wait_for_compiles(runtime.handle()), KILN_OK);
  EXPECT_STREQ(kiln_last_error(), "text must not be null");
}

TEST(Options, AFieldOverridesItsVariable) {
  in_new_process([] {
    setenv("KILN_CACHE_DIR", "/a", 1);
    setenv("KILN_CACHE_PATH", ":/b::/c:", 1);
    setenv("KILN_CACHE_MAX_BYTES", "3M", 1);
    setenv("KILN_JIT", "OFF", 1);
    setenv("KILN_RECORD", "/d", 1);
    const runtime::Options read = Runtime().handle()->options();
    EXPECT_EQ(read.cache_dir, "/a");
    EXPECT_THAT(read.cache_path, ElementsAre("/b", "/c"));
    EXPECT_EQ(read.cache_max_bytes, 3 << 20);
    EXPECT_EQ(read.jit, runtime::Jit::kOff);
    EXPECT_EQ(read.record, "/d");

    const Runtime overridden(
        {.cache_dir = "", .cache_path = "", .cache_max_bytes = 5, .jit = "on", .record = ""});
    const runtime::Options& given = overridden.handle()->options();
    EXPECT_TRUE(given.cache_dir.empty() && given.cache_path.empty() && given.record.empty());
    EXPECT_EQ(given.cache_max_bytes, 5);
    EXPECT_EQ(given.jit, runtime::Jit::kOn);
  });
}

TEST(Options, ASizeIsAWholeNumberAndAUnit) {
  EXPECT_EQ(runtime::parse_bytes("size", "2G"), std::uint64_t{2} << 30);
  for (const char* text : {"", "G", "-1", "1.5G", "1T", "99999999999999G"})
    EXPECT_THROW(runtime::parse_bytes("size", text), std::invalid_argument) << text;
}

TEST(Metrics, ArePrometheusCounters) {
  const std::string text =
      runtime::metrics_of({sizeof(kiln_counters), 1, 2, 3, 4, 1'500'000'000, 6, 7});
  EXPECT_THAT(text, testing::StartsWith("# HELP kiln_hits_total Calls whose plan was in memory.\n"
                                        "# TYPE kiln_hits_total counter\nkiln_hits_total 1\n"));
  for (const std::string sample :
       {"misses_total 2", "fallbacks_total 3", "compiled_total 4", "compile_seconds_total 1.5",
        "disk_hits_total 6", "cache_faults_total 7"}) {
    EXPECT_THAT(text, HasSubstr("\nkiln_" + sample + "\n"));
  }
}

TEST(Logging, GoesToTheCallersSpdlogLoggerAndLeavesItsRegistryAlone) {
  std::ostringstream text;
  const auto logger = std::make_shared<spdlog::logger>(
      "server", std::make_shared<spdlog::sinks::ostream_sink_mt>(text));
  logger->set_pattern("%n %l: %v");
  const auto default_logger = spdlog::default_logger();
  Runtime runtime;
  runtime = Runtime({.cache_dir = "", .jit = "off", .log = log_to(logger)});
  EXPECT_EQ(FakeCall({}).status_on(runtime), KILN_NOT_CACHED);
  EXPECT_THAT(text.str(),
              AllOf(testing::StartsWith("server warning: "), HasSubstr(R"({"version")")));
  EXPECT_EQ(spdlog::get("kiln"), nullptr);
  EXPECT_EQ(spdlog::default_logger(), default_logger);
}

TEST(Logging, IsSilentUnlessAskedFor) {
  for (const bool asked : {false, true}) {
    RuntimeOptions options = {.cache_dir = "", .jit = "off"};
    if (asked) options.log_level = "warn";
    Runtime runtime(options);
    testing::internal::CaptureStderr();
    FakeCall({}).status_on(runtime);
    EXPECT_EQ(testing::internal::GetCapturedStderr().empty(), !asked);
  }
}

}  // namespace
}  // namespace kiln::test
