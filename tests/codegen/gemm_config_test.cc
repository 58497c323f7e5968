#include "codegen/gemm/config.h"

#include <gmock/gmock.h>

namespace kiln::test {
namespace {

using namespace codegen;

KernelSpec kernel_with(Tiling tiling, int stages) {
  const GemmWork work = {DType::kBFloat16};
  return gemm_launch({}, work, {.tiling = tiling, .stages = stages}, profile_for_arch("sm_90a"))
      .kernel;
}

TEST(GemmStages, AreAsManyAsFitUnlessTheyAreGiven) {
  const KernelSpec usual = kernel_with(Tiling::k128x256, 0);
  EXPECT_EQ(emit_source(usual), emit_source(kernel_with(Tiling::k128x256, 4)));
  const KernelSpec fewer = kernel_with(Tiling::k128x256, 3);
  EXPECT_THAT(emit_source(fewer), testing::HasSubstr("kStages = 3;"));
  EXPECT_EQ(usual.dynamic_shared_bytes - fewer.dynamic_shared_bytes,
            (128 + 256) * device::kLineBytes);
  EXPECT_THAT(emit_source(kernel_with(Tiling::kPortable, 4)), testing::HasSubstr("kStages = 4;"));
}

TEST(GemmStages, ThatCannotRunAreRefused) {
  for (const Tiling tiling : {Tiling::kPortable, Tiling::k128x256}) {
    for (const int stages : {-1, 1, 7, 1 << 30})
      EXPECT_THROW(kernel_with(tiling, stages), std::invalid_argument) << stages;
  }
}

}  // namespace
}  // namespace kiln::test
