#include "codegen/ops/cross_entropy/problem.h"

#include <gmock/gmock.h>

#include <set>
#include <stdexcept>

namespace kiln::codegen {
namespace {

using Problem = CrossEntropyProblem;
using testing::ElementsAre;
using testing::HasSubstr;

Plan plan_of(const Problem& problem, const Settings& overrides = {}) {
  return problem.canonical().plan(profile_for_arch("sm_90a"), overrides);
}

RowConfig config_of(const Plan& plan) {
  Settings settings;
  for (const Field& field : plan.config) settings[field.name] = field.text;
  return with_settings(RowConfig{}, settings);
}

std::vector<std::string> kernels_of(const Problem& problem) {
  std::vector<std::string> names;
  for (const Launch& launch : plan_of(problem).launches)
    names.push_back(launch.kernel.entry_point.substr(sizeof "kiln_cross_entropy"));
  return names;
}

TEST(CrossEntropyPlan, OnlyTheSumsThatAreNeededAreLaunched) {
  EXPECT_THAT(kernels_of({.classes = 9, .reduction = Reduction::kNone, .grad = true}),
              ElementsAre("rows"));
  EXPECT_THAT(kernels_of({.classes = 9}), ElementsAre("rows", "totals"));
  EXPECT_THAT(kernels_of({.classes = 9, .grad = true}), ElementsAre("divisors", "rows", "totals"));
  EXPECT_THAT(kernels_of({.classes = 9, .grad = true, .divisor = {true}}),
              ElementsAre("rows", "totals"));
  EXPECT_THAT(kernels_of({.classes = 9, .backward = true}), ElementsAre("divisors", "rows"));
}

TEST(CrossEntropyPlan, ALossAloneTakesSmallBlocksOnlyIfTheyReadEnough) {
  const auto threads = [](const Problem& problem) {
    const RowConfig config = config_of(plan_of(problem));
    return config.threads_per_row * config.rows_per_block;
  };
  for (const int classes : {256, 500, 1000}) {
    EXPECT_EQ(threads({.classes = classes}), 64);
    EXPECT_EQ(threads({.classes = classes, .grad = true}), 128);
  }
  for (const int classes : {100, 768}) EXPECT_EQ(threads({.classes = classes}), 128);
}

TEST(CrossEntropyPlan, EachOptionChangesTheSource) {
  std::set<std::string> sources;
  for (const Field& field : describe(Problem{})) {
    if (!field.is_flag) continue;
    std::string source;
    for (const Launch& launch :
         plan_of(with_settings(Problem{.classes = 4096}, {{field.name, "true"}})).launches)
      source += emit_source(launch.kernel);
    EXPECT_TRUE(sources.insert(source).second) << field.name;
  }
}

TEST(CrossEntropyPlan, EveryWidthHasAPlanWithinTheLimitsOfEveryDevice) {
  for (const std::string_view arch : known_archs()) {
    const DeviceProfile profile = profile_for_arch(arch);
    for (std::int64_t classes = 1; classes <= Problem::kMaxClasses; classes += 1 + classes / 3) {
      for (const int rows : RowBucket::kSizes) {
        for (int mode = 0; mode < 24; ++mode) {
          const Problem problem{.classes = static_cast<int>(classes),
                                .rows = RowBucket(rows),
                                .dtype = mode % 2 == 0 ? DType::kBFloat16 : DType::kFloat32,
                                .grad = mode % 3 == 1,
                                .backward = mode % 3 == 2,
                                .top_k = {mode % 3 != 2 && mode % 12 >= 6},
                                .batch_invariant = mode >= 12};
          for (const Launch& launch : problem.canonical().plan(profile, {}).launches) {
            ASSERT_LE(launch.kernel.cluster, profile.max_cluster);
            ASSERT_LE(launch.kernel.dynamic_shared_bytes, profile.shared_bytes_per_block);
          }
        }
      }
    }
  }
}

TEST(CrossEntropyPlan, RowsThatAClusterCanHoldAreReadOnceInWholeVectors) {
  for (const int classes : {1024, 50257, 262144, 1000000}) {
    const RowConfig config = config_of(plan_of({.classes = classes, .grad = true}));
    EXPECT_NE(config.residence, Residence::kMemory) << classes;
    EXPECT_EQ(config.vector, 8) << classes;
  }
}

TEST(CrossEntropyPlan, AFewRowsSpreadOverManyMultiprocessors) {
  EXPECT_EQ(config_of(plan_of({.classes = 128256, .rows = RowBucket(1)})).cluster, 16);
}

TEST(CrossEntropyPlan, BatchInvariantSumsDoNotDependOnWhatClustersTheDeviceAllows) {
  DeviceProfile no_clusters = profile_for_arch("sm_90a");
  no_clusters.max_cluster = 1;
  for (const int classes : {3000, 40000, 300000}) {
    const RowConfig usual = config_of(
        plan_of({.classes = classes, .rows = RowBucket(1), .grad = true, .batch_invariant = true}));
    const RowConfig fallback = config_of(
        Problem{.classes = classes, .batch_invariant = true}.canonical().plan(no_clusters, {}));
    EXPECT_EQ(
        std::tie(usual.threads_per_row, usual.cluster, usual.vector, usual.unroll),
        std::tie(fallback.threads_per_row, fallback.cluster, fallback.vector, fallback.unroll));
  }
}

TEST(CrossEntropyPlan, AnImpossibleConfigurationIsRefused) {
  EXPECT_THAT(
      [] { plan_of({.classes = 1 << 20}, {{"residence", "registers"}}); },
      testing::ThrowsMessage<std::invalid_argument>(HasSubstr("does not fit in registers")));
  EXPECT_THAT([] { plan_of({.classes = 1 << 20}, {{"threads_per_row", "0"}}); },
              testing::ThrowsMessage<std::invalid_argument>(HasSubstr("power of two")));
}

}  // namespace
}  // namespace kiln::codegen
