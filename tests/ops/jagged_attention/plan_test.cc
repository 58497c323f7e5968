#include "codegen/ops/jagged_attention/problem.h"

#include <fmt/format.h>
#include <gtest/gtest.h>

namespace kiln::codegen {
namespace {

TEST(AttentionPlans, FitEveryGpuAtEverySize) {
  for (const char* arch : {"sm_80", "sm_86", "sm_89", "sm_90a", "sm_100", "sm_120"}) {
    const DeviceProfile profile = profile_for_arch(arch);
    for (const DType dtype : {DType::kBFloat16, DType::kFloat32}) {
      for (int sizes = 0; sizes < 64; ++sizes) {
        AttentionProblem problem;
        problem.form.dtype = dtype;
        problem.form.head_size = 32 * (sizes % 8 + 1);
        problem.form.value_size = 32 * (sizes / 8 + 1);
        for (const bool backward : {false, true}) {
          problem.form.backward = backward;
          for (const Launch& launch : problem.canonical().plan(profile, {}).launches)
            EXPECT_LE(launch.kernel.dynamic_shared_bytes, profile.shared_bytes_per_block);
        }
      }
    }
  }
}

// `link` makes each value of a chain from the one before, and each is compared with q_idx.
int products_in_bounds(int links, std::string_view first, std::string_view link) {
  std::string values = fmt::format("a0 = {};", first);
  std::string mask = "false";
  for (int i = 1; i <= links; ++i) {
    values += fmt::format("a{} = a{} {};", i, i - 1, link);
    mask += fmt::format(" or int(a{}) > q_idx", i);
  }
  AttentionProblem problem;
  problem.mask_mod = values + mask;
  const Plan plan = problem.canonical().plan(profile_for_arch("sm_90a"), {});
  const std::string source = emit_source(plan.launches[0].kernel);
  int count = 0;
  std::size_t at = source.find("static Range bound");
  while ((at = source.find("times(", at + 1)) != std::string::npos) ++count;
  return count;
}

// They are the part of a kernel that a mask_mod has and a score_mod lacks. Its products are what
// the compiler takes long over.
TEST(AttentionPlans, TheBoundsOfALongMaskStopGrowing) {
  for (const auto& [first, link] :
       {std::pair("kv_idx", "* kv_idx"), {"float(kv_idx)", "* 1.5"}, {"kv_len", "* q_len"}}) {
    EXPECT_EQ(products_in_bounds(1, first, link), 1) << first;
    EXPECT_LE(products_in_bounds(100, first, link), products_in_bounds(50, first, link)) << first;
  }
}

}  // namespace
}  // namespace kiln::codegen
