// kiln prewarm and kiln cache, run as a user runs them on a machine with no GPU.
#include <gmock/gmock.h>

#include "runtime/cache/cache_directory.h"
#include "tests/support/scratch.h"

namespace kiln::test {
namespace {

using testing::HasSubstr;
using testing::StartsWith;

// Two kernels an architecture: the best and the fallback.
constexpr const char* kManifest = R"(
{"op": "cross_entropy", "classes": 64, "rows": 1, "reduction": "none"}
)";

class Prewarm : public testing::Test, protected Scratch {
 protected:
  Prewarm() { write("m", kManifest); }

  // Returns standard output.
  std::string succeed(const std::string& arguments, const std::string& environment = "") const {
    const Outcome outcome = kiln(arguments, environment);
    EXPECT_EQ(outcome.status, 0) << outcome.errors;
    return outcome.out;
  }

  static void expect_failure(const Outcome& outcome, int status, const std::string& message) {
    EXPECT_EQ(outcome.status, status);
    EXPECT_THAT(outcome.errors, HasSubstr(message));
  }

  std::vector<runtime::CacheDirectory::File> entries() const {
    return runtime::CacheDirectory(path("cache")).files();
  }
};

TEST_F(Prewarm, ASecondRunCompilesNothing) {
  const Outcome first = kiln("prewarm --arch sm_80,sm_90a m --jobs 2", "KILN_JIT=off");
  EXPECT_EQ(first.status, 0);
  EXPECT_THAT(first.out, StartsWith("kernels: 4 compiled"));
  EXPECT_THAT(first.errors, HasSubstr("#] 4/4 kernels\n"));

  write("gpu.json", R"({"gpus": [{"version": 1, "arch": "sm_80"}]})");
  EXPECT_THAT(succeed("prewarm /dev/stdin --arch sm_90a --gpu gpu.json --json <m"),
              StartsWith(R"({"compiled":0,"disk_hits":4,)"));
}

TEST_F(Prewarm, TheOutputIsCompleteWhateverTheLayersHold) {
  succeed("prewarm m --arch sm_80", "KILN_CACHE_DIR=layer");
  EXPECT_THAT(succeed("prewarm m --arch sm_80", "KILN_CACHE_PATH=layer"),
              StartsWith("kernels: 0 compiled"));
  EXPECT_EQ(entries().size(), 2);
  EXPECT_EQ(succeed("check cache m --arch sm_80 --strict"), "cache serves m\n");
}

TEST_F(Prewarm, ATableThatCannotBeReadIsAnError) {
  expect_failure(kiln("prewarm m --arch sm_80 --table absent.json"), 2, "absent.json");
  EXPECT_THAT(entries(), testing::IsEmpty());
}

TEST_F(Prewarm, ACheckTellsAMissFromAFallbackAndIgnoresOtherCaches) {
  succeed("prewarm m --arch sm_80");
  expect_failure(kiln("check nowhere m --arch sm_80"), 2, "nowhere is not a directory");
  expect_failure(kiln("check cache m --arch sm_86"), 1, "m, line 2: kiln_cross_entropy");
  std::filesystem::create_directory(path("empty"));
  expect_failure(kiln("check empty m --arch sm_80", "KILN_CACHE_PATH=cache"), 1, "is absent");

  write("any", R"({"op": "cross_entropy", "classes": 64, "rows": 1, "reduction": "none",
                   "alignment": "any"})");
  succeed("prewarm any --arch sm_80", "KILN_CACHE_DIR=slow");
  EXPECT_THAT(succeed("check slow m --arch sm_80 --json"), HasSubstr("a fallback would serve"));
  expect_failure(kiln("check slow m --arch sm_80 --strict"), 1, "a fallback would serve");

  for (const auto& entry : entries())
    std::filesystem::rename(entry.path, entry.path.parent_path() / "nvrtc-13.0.kernel");
  write("old.json", R"({"arch": "sm_80", "driver": "12.4"})");
  expect_failure(kiln("check cache m --gpu old.json"), 1, "too new for the driver");
}

TEST_F(Prewarm, VerifyFollowsLinksAsCallsDo) {
  succeed("prewarm m --arch sm_80", "KILN_CACHE_DIR=real");
  const auto files = runtime::CacheDirectory(path("real")).files();
  const auto linked = [&](std::size_t i) {
    return path("cache") / files[i].path.parent_path().filename();
  };
  std::filesystem::create_directories(linked(0));
  std::filesystem::create_symlink(files[0].path, linked(0) / files[0].path.filename());
  std::filesystem::create_directory_symlink(files[1].path.parent_path(), linked(1));
  EXPECT_EQ(succeed("cache verify"), "2 entries are sound\n");
  std::filesystem::remove(files[0].path);
  write(files[1].path, "damaged");
  expect_failure(kiln("cache verify"), 1, "2 entries cannot be used");
}

TEST_F(Prewarm, AFailureHasItsLineAndLogAndTheRestContinue) {
  write("future.json",
        R"({"arch": "sm_999", "multiprocessors": 9, "shared_bytes_per_block": 99999})");
  const Outcome outcome = kiln("prewarm m --gpu future.json --arch sm_80 --json");
  expect_failure(outcome, 1, "m, line 2: cannot compile kiln_cross_entropy_rows for sm_999");
  EXPECT_THAT(outcome.errors, AllOf(HasSubstr("nvrtc: error"), HasSubstr("a later NVRTC")));
  EXPECT_THAT(outcome.out, AllOf(StartsWith(R"({"compiled":2,)"),
                                 HasSubstr(R"("failures":[{"line":2,"arch":"sm_999")")));
}

TEST_F(Prewarm, BadInputIsRefusedBeforeAnythingIsWritten) {
  write("typo", read("m") + R"({"op": "cross_entropy", "class": 8})");
  expect_failure(kiln("prewarm typo --arch sm_80"), 2, "typo, line 3");
  expect_failure(kiln("prewarm absent --arch sm_80"), 2, "No such file");
  expect_failure(kiln("prewarm m"), 2, "nothing to compile for");
  expect_failure(kiln("prewarm m --arch sm_70"), 2, "unknown architecture 'sm_70'");
  expect_failure(kiln("prewarm m --gpu m"), 2, "unknown field");
  expect_failure(kiln("prewarm m --arch sm_80 --jobs -1"), 2, "--jobs");
  expect_failure(kiln("prewarm m --arch sm_80", "KILN_CACHE_MAX_BYTES=0"), 2, "above 0");
  EXPECT_FALSE(std::filesystem::exists(path("cache")));
}

TEST_F(Prewarm, ItFailsIfTheKernelsCannotBeKept) {
  expect_failure(kiln("prewarm m --arch sm_80", "KILN_CACHE_DIR=m/cache"), 1, "Not a directory");
  expect_failure(kiln("prewarm m --arch sm_80", "KILN_CACHE_MAX_BYTES=1K"), 1,
                 "raise KILN_CACHE_MAX_BYTES");
}

TEST_F(Prewarm, TheCacheCommandsListVerifyPruneAndClear) {
  const Outcome absent = kiln("cache ls");
  EXPECT_EQ(absent.out, "0 entries, 0 bytes\n");
  EXPECT_THAT(absent.errors, HasSubstr("No such file"));
  succeed("prewarm m --arch sm_80,sm_86");
  write("cache/notes.txt", "mine");
  EXPECT_THAT(succeed("cache ls"),
              AllOf(HasSubstr("kiln_cross_entropy_rows for sm_86\n"), HasSubstr("4 entries")));
  EXPECT_EQ(succeed("cache verify"), "4 entries are sound\n");
  expect_failure(kiln("cache verify", "KILN_CACHE_PATH=mistyped"), 1, "not a directory");

  const std::filesystem::path damaged = entries().at(0).path;
  write(damaged, read(damaged) + "x");
  const std::string as_layer = "KILN_CACHE_PATH=cache KILN_CACHE_DIR=other";
  const Outcome verified = kiln("cache verify", as_layer);
  expect_failure(verified, 1, "1 entries cannot be used");
  EXPECT_THAT(verified.out, HasSubstr(damaged.string() + " fails its checksum"));
  EXPECT_THAT(succeed("cache clear --json", as_layer), HasSubstr(R"("removed":0,)"));

  EXPECT_THAT(succeed("cache prune --json"), HasSubstr(R"("removed":1,)"));
  const auto newest = entries().back();
  std::filesystem::last_write_time(newest.path, newest.last_used + std::chrono::hours(1));
  succeed("cache prune --max-bytes " + std::to_string(newest.bytes));
  ASSERT_EQ(entries().size(), 1);
  EXPECT_EQ(entries()[0].path, newest.path);
  expect_failure(kiln("cache prune --max-bytes lots"), 2, "--max-bytes is 'lots'");

  succeed("cache clear");
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(path("cache")), {}), 1);
  EXPECT_EQ(read("cache/notes.txt"), "mine");
}

TEST_F(Prewarm, AMergeKeepsTheModesOfItsTableAndReport) {
  for (const char* name : {"in", "table", "report"}) {
    write(name, "");
    std::filesystem::permissions(path(name), std::filesystem::perms(0640));
  }
  succeed("merge in --table table --report report");
  for (const char* name : {"table", "report"}) {
    EXPECT_NE(read(name), "");
    EXPECT_EQ(std::filesystem::status(path(name)).permissions(), std::filesystem::perms(0640));
  }
}

}  // namespace
}  // namespace kiln::test
