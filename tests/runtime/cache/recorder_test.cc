// Recording the problems that calls pose.
#include <sys/resource.h>

#include <algorithm>
#include <list>

#include "runtime/prewarm/manifest.h"
#include "tests/runtime/cache/cache_test.h"
#include "tests/support/processes.h"

namespace kiln::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

class Recording : public CacheTest {
 protected:
  runtime::Options recording() const { return {.record = path("manifest")}; }
  runtime::Manifest manifest() const { return runtime::read_manifest(path("manifest")); }
};

TEST_F(Recording, OneLineCoversEveryRowCount) {
  Problem problem = {.classes = 32000, .dtype = codegen::DType::kFloat16, .softcap = {true}};
  Rig rig(recording());
  for (const int rows : {1, 500}) {
    problem.rows = codegen::RowBucket(rows);
    rig.call(problem);
  }
  EXPECT_EQ(read("manifest"),
            R"({"version":2,"op":"cross_entropy","classes":32000,"dtype":"fp16",)"
            R"("alignment":"aligned","target":"int64","reduction":"mean","softcap":true})"
            "\n");
  EXPECT_EQ(manifest().items.size(), codegen::RowBucket::kSizes.size());
}

TEST_F(Recording, ALineReadsBackAsItsProblem) {
  using codegen::DType;
  for (const Problem& problem :
       {Problem{.classes = 50257, .weight = DType::kFloat32, .backward = true},
        Problem{.classes = 7, .target = DType::kNone, .top_k = {true}, .batch_invariant = true}}) {
    const codegen::AnyProblem posed(problem.canonical());
    const auto profile = codegen::profile_for_arch("sm_90a");
    const codegen::AnyProblem read =
        runtime::read_manifest(posed.manifest_line()).items.back().problem;
    EXPECT_EQ(read.manifest_line(), posed.manifest_line());
    EXPECT_EQ(emit_source(read.plan(profile, {}).launches.back().kernel),
              emit_source(posed.plan(profile, {}).launches.back().kernel));
  }
}

TEST_F(Recording, ManyProcessesWriteEachLineOnce) {
  constexpr int kWidths = 40;
  std::list<Child> servers;
  for (int server = 0; server < 8; ++server) {
    servers.emplace_back([&] {
      wait_until([&] { return std::filesystem::exists(path("go")); });
      Rig rig(recording());
      for (int width = 1; width <= kWidths; ++width) rig.call(small_problem(8 * width));
    });
  }
  write("go", "");
  for (Child& server : servers) EXPECT_TRUE(server.succeeds());
  EXPECT_EQ(std::ranges::count(read("manifest"), '\n'), kWidths);
  EXPECT_EQ(manifest().items.size(), kWidths * codegen::RowBucket::kSizes.size());
}

TEST_F(Recording, ManyProcessesLeaveTheLargestSizesAndLoseNoLine) {
  constexpr int kServers = 6;
  constexpr int kRounds = 10;
  write("manifest", "");
  std::list<Child> servers;
  for (int server = 0; server < kServers; ++server) {
    servers.emplace_back([&] {
      wait_until([&] { return std::filesystem::exists(path("go")); });
      Rig rig(recording());
      for (int round = 1; round <= kRounds; ++round) {
        const int rows = 2000 * round + server;
        for (const int classes : {8, 8 * (1 + server * kRounds + round)})
          rig.services().recorder.record(runtime::entry_with_rows(small_problem(classes), rows));
      }
    });
  }
  write("go", "");
  for (Child& server : servers) EXPECT_TRUE(server.succeeds());
  EXPECT_EQ(std::ranges::count(read("manifest"), '\n'), 1 + kServers * kRounds);
  EXPECT_EQ(manifest().items.at(4).fields.at("rows"), "20005");
  EXPECT_EQ(manifest().items.at(3).fields.at("rows"), "1024");
}

TEST_F(Recording, AHandWrittenManifestStaysValidAndMissesAreRecorded) {
  write("manifest", R"([{"op": "cross_entropy", "classes": 10, "rows": 1}])");
  runtime::Options options = recording();
  options.jit = runtime::Jit::kOff;
  EXPECT_EQ(Rig(options).status_of(small_problem()), KILN_NOT_CACHED);
  EXPECT_EQ(manifest().items.front().line, 1);
  EXPECT_EQ(manifest().items.back().line, 2);
}

TEST_F(Recording, ALineAsAnEarlierReleaseSpacedItIsNotRepeated) {
  const std::string line =
      R"({"version": 1, "op": "cross_entropy", "classes": 32000, "dtype": "fp16", )"
      R"("alignment": "aligned", "target": "int64", "reduction": "mean"})";
  write("manifest", line);
  Rig rig(recording());
  rig.call(Problem{.classes = 32000, .dtype = codegen::DType::kFloat16});
  EXPECT_EQ(read("manifest"), line);
  EXPECT_THAT(rig.warnings(), testing::IsEmpty());
}

TEST_F(Recording, AFailureIsAWarningWithTheLine) {
  const std::string utf16("\xff\xfe[\0]\0", 6);
  write("utf16", utf16);
  write("unmarked", utf16.substr(2));
  write("notes", "my notes");
  for (const char* name : {"absent/manifest", "utf16", "unmarked", "notes"}) {
    Rig rig({.record = path(name)});
    EXPECT_EQ(rig.status_of(small_problem()), KILN_OK);
    EXPECT_THAT(rig.warnings(), ElementsAre(AllOf(HasSubstr(name), HasSubstr(R"("classes":64)"))));
  }
  EXPECT_EQ(read("utf16"), utf16);
  EXPECT_EQ(read("unmarked"), utf16.substr(2));
  EXPECT_EQ(read("notes"), "my notes");
}

TEST_F(Recording, AFullDiskLeavesWholeLines) {
  Rig(recording()).call(small_problem(64));
  const std::string whole = read("manifest");
  EXPECT_TRUE(Child([&] {
                const rlimit part_of_a_line = {whole.size() + 20, whole.size() + 20};
                ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &part_of_a_line), 0);
                Rig rig(recording());
                rig.call(small_problem(128));
                EXPECT_THAT(rig.warnings(), ElementsAre(HasSubstr("lacks this line")));
              }).succeeds());
  EXPECT_EQ(read("manifest"), whole);
}

}  // namespace
}  // namespace kiln::test
