// Which plan a call gets when the best one is not to be had.
#include "tests/runtime/cache/cache_test.h"

namespace kiln::test {
namespace {

using codegen::Alignment;
using codegen::RowBucket;
using testing::HasSubstr;

using Fallbacks = CacheTest;

Problem wide_problem(Alignment alignment = Alignment::kAligned) {
  return Problem{.classes = 128256, .rows = RowBucket(8), .alignment = alignment, .grad = true}
      .canonical();
}

// What the plan that serves a toy call was made for.
std::string serve_toy(Rig& rig, ToyProblem problem = {}) {
  return rig.call(problem).plan().launches[0].kernel.instance;
}

Machine with_multiprocessors(int count) {
  return {.profile = codegen::profile_for_gpu(90, count, 227 * 1024)};
}

void lack_a_compiler(const std::string& /*source*/) {
  throw runtime::Error(KILN_UNAVAILABLE, "NVRTC is needed");
}

TEST_F(Fallbacks, ARefusedClusterIsHalvedUntilItFits) {
  Rig rig({}, {.largest_cluster = 4});
  for (int call = 0; call < 2; ++call)
    EXPECT_EQ(serve_toy(rig), "aligned=true cluster=4 multiprocessors=132 tuned=false");
  EXPECT_EQ(rig.counters().fallbacks, 2);
  EXPECT_EQ(rig.counters().misses, 1);
  EXPECT_THAT(rig.warnings(), testing::ElementsAre(HasSubstr("refused")));
}

TEST_F(Fallbacks, APrewarmedOneServesARefusedCluster) {
  Rig(writable()).prewarm(ToyProblem{});
  Rig rig(read_only(), {.largest_cluster = 8});
  EXPECT_EQ(serve_toy(rig), "aligned=false cluster=1 multiprocessors=132 tuned=false");
  EXPECT_EQ(rig.counters().fallbacks, 1);
  EXPECT_EQ(rig.counters().misses, 0);
}

TEST_F(Fallbacks, APrewarmedOneServesEveryAlignment) {
  const auto alignments = {Alignment::kAligned, Alignment::kShifted, Alignment::kAny};
  for (const Alignment prewarmed : alignments) {
    std::filesystem::remove_all(path("cache"));
    Rig(writable()).prewarm(wide_problem(prewarmed));
    Rig rig(read_only());
    for (const Alignment met : alignments) {
      EXPECT_EQ(rig.call(wide_problem(met)).is_fallback(),
                met != prewarmed && met != Alignment::kAny);
    }
  }
}

TEST_F(Fallbacks, AnOffsetViewKeepsABatchInvariantOrderOfSums) {
  Problem problem = wide_problem();
  problem.batch_invariant = true;
  Rig(writable()).prewarm(problem);
  Rig rig(read_only());
  const std::string aligned = codegen::join(rig.call(problem).plan().config);
  problem.alignment = Alignment::kShifted;
  EXPECT_EQ(codegen::join(rig.call(problem.canonical()).plan().config), aligned);
}

TEST_F(Fallbacks, ACallThatMayCompileGetsTheBestPlanWhateverIsCached) {
  Rig(writable()).prewarm(wide_problem());
  Rig rig(writable());
  EXPECT_FALSE(rig.call(wide_problem(Alignment::kShifted)).is_fallback());
  EXPECT_EQ(rig.counters().compiled, 1);
}

TEST_F(Fallbacks, TheyAlsoServeAMachineWithNoCompiler) {
  Rig(writable()).prewarm(wide_problem());
  Rig rig(writable(), {.on_compile = lack_a_compiler});
  EXPECT_TRUE(rig.call(wide_problem(Alignment::kShifted)).is_fallback());
  const auto error = rig.error_of(small_problem());
  ASSERT_TRUE(error);
  EXPECT_EQ(error->status(), KILN_UNAVAILABLE);
  EXPECT_THAT(error->what(), AllOf(HasSubstr("NVRTC is needed"), HasSubstr(R"("classes":64)")));
}

TEST_F(Fallbacks, AnArchitecturesCacheServesEveryPartAndAProfilesServesItBest) {
  Rig(writable()).prewarm(ToyProblem{});
  Rig smaller(read_only(), with_multiprocessors(78));
  EXPECT_EQ(serve_toy(smaller), "aligned=true cluster=16 multiprocessors=132 tuned=false");
  EXPECT_EQ(serve_toy(smaller, {.aligned = false}),
            "aligned=false cluster=16 multiprocessors=132 tuned=false");
  EXPECT_EQ(smaller.counters().fallbacks, 2);

  Rig(writable(), with_multiprocessors(78)).prewarm(ToyProblem{});
  Rig profiled(read_only(), with_multiprocessors(78));
  EXPECT_EQ(serve_toy(profiled), "aligned=true cluster=16 multiprocessors=78 tuned=false");
  EXPECT_EQ(profiled.counters().fallbacks, 0);
}

TEST_F(Fallbacks, AnArchitecturesCacheServesItsLaterMinorVersions) {
  for (const auto& [arch, capability] : {std::pair("sm_100", 103), std::pair("sm_120", 121)}) {
    const codegen::DeviceProfile usual = codegen::profile_for_arch(arch);
    Rig(writable(), {.profile = usual}).prewarm(ToyProblem{});
    Rig rig(read_only(),
            {.profile = codegen::profile_for_gpu(capability, 48, usual.shared_bytes_per_block)});
    EXPECT_EQ(rig.status_of(ToyProblem{}), KILN_OK) << capability;
  }
}

TEST_F(Fallbacks, NoPlanIsTakenFromAPartWithMoreSharedMemory) {
  Rig(writable()).prewarm(ToyProblem{});
  Rig rig(read_only(), {.profile = codegen::profile_for_gpu(90, 78, 99 * 1024)});
  EXPECT_EQ(rig.status_of(ToyProblem{}), KILN_NOT_CACHED);
}

TEST_F(Fallbacks, TheHeuristicsPlanStandsInForAConfiguredOne) {
  Rig(writable()).prewarm(ToyProblem{});
  runtime::Options options = read_only();
  options.config = {{"tuned", "true"}};
  Rig rig(options);
  EXPECT_EQ(serve_toy(rig), "aligned=true cluster=16 multiprocessors=132 tuned=false");
  EXPECT_EQ(rig.counters().fallbacks, 1);
}

TEST_F(Fallbacks, AMissIsCountedAndNamesTheLineToAdd) {
  Rig(writable()).prewarm(wide_problem());
  Rig rig(read_only());
  const auto error = rig.error_of(small_problem());
  ASSERT_TRUE(error);
  EXPECT_EQ(error->status(), KILN_NOT_CACHED);
  EXPECT_THAT(error->what(), HasSubstr(path("cache").string()));
  EXPECT_THAT(error->what(),
              testing::EndsWith(codegen::AnyProblem(small_problem()).manifest_line()));
  EXPECT_EQ(rig.counters().misses, 1);

  // The server need not restart once the kernels are there.
  Rig(writable()).prewarm(small_problem());
  EXPECT_EQ(rig.status_of(small_problem()), KILN_OK);
  EXPECT_EQ(rig.counters().compiled, 0);
}

}  // namespace
}  // namespace kiln::test
