// The kernels compile for every GPU architecture, which takes NVRTC and no GPU.
#include <gmock/gmock.h>

#include "runtime/cuda/nvrtc_compiler.h"
#include "runtime/registry/operator.h"

namespace kiln::runtime {
namespace {

using testing::ContainsRegex;
using testing::Not;

struct Sample {
  std::string op;
  codegen::Settings problem;
  int most_spilled_bytes = 0;
};

// Its fastest tiles leave no room for a few values that each step uses once.
constexpr int kAttentionSpills = 128;

// Between them they have every primitive.
const std::vector<Sample> kSamples = {
    {"cross_entropy", {{"classes", "50257"}, {"grad", "true"}}},
    {"cross_entropy", {{"classes", "1000"}, {"backward", "true"}, {"dtype", "fp16"}}},
    {"cross_entropy", {{"classes", "501"}, {"dtype", "fp32"}, {"target_logit", "bf16"}}},
    {"cross_entropy",
     {{"classes", "300000"},
      {"grad", "true"},
      {"target", "fp32"},
      {"weight", "bf16"},
      {"batch_invariant", "true"}}},
    {"cross_entropy",
     {{"classes", "128256"},
      {"rows", "1"},
      {"given_classes", "int32"},
      {"label_smoothing", "true"},
      {"softcap", "true"},
      {"temperature", "true"},
      {"z_loss", "true"},
      {"valid_classes", "true"},
      {"top_k", "true"},
      {"entropy", "true"},
      {"argmax", "true"},
      {"rank", "true"}}},
    {"linear_cross_entropy", {{"classes", "50257"}, {"features", "4096"}, {"grad", "true"}}},
    {"linear_cross_entropy",
     {{"classes", "1000"},
      {"features", "64"},
      {"rows", "8"},
      {"dtype", "fp32"},
      {"top_k", "true"},
      {"linear_bias", "fp32"}}},
    {"jagged_softmax", {{"width", "256"}}},
    {"jagged_pointwise",
     {{"width", "3"}, {"dtype", "fp16"}, {"expression", "maximum(erf(values), a) + randn(1, 2)"}}},
    {"jagged_attention",
     {{"head_size", "64"}, {"score_mod", "tanh(score)"}, {"mask_mod", "kv_idx < 9"}},
     kAttentionSpills},
};

void expect_no_warning_or_spill(const Sample& sample, std::string_view arch) {
  const codegen::DeviceProfile profile = codegen::profile_for_arch(arch);
  for (const codegen::Launch& launch :
       find_operator(sample.op).plan(sample.problem, profile, {}).launches) {
    const std::string source = emit_source(launch.kernel);
    const Compiled compiled = NvrtcCompiler(profile.arch).compile(source);
    EXPECT_THAT(compiled.binary, testing::StartsWith("\177ELF"));
    EXPECT_THAT(compiled.log, Not(ContainsRegex("warning|Performance Loss"))) << source;
    const std::size_t end = compiled.log.find(" bytes spill stores");
    ASSERT_NE(end, std::string::npos);
    EXPECT_LE(std::stoi(compiled.log.substr(compiled.log.rfind(' ', end - 1))),
              sample.most_spilled_bytes)
        << source;
  }
}

// They have no primitive of their own, so one architecture for each main loop will do.
TEST(FilteredProducts, CompileWithNoWarningOrSpill) {
  for (const char* arch : {"sm_80", "sm_90a"}) {
    expect_no_warning_or_spill(
        {"linear_cross_entropy",
         {{"classes", "50257"}, {"features", "4096"}, {"grad", "true"}, {"filter_eps", "auto"}}},
        arch);
  }
}

TEST(ScaledProducts, CompileWithNoWarningOrSpill) {
  expect_no_warning_or_spill(
      {"linear_cross_entropy",
       {{"classes", "50257"}, {"features", "4096"}, {"grad", "true"}, {"dtype", "fp16"}}},
      "sm_90a");
}

TEST(JaggedProducts, CompileWithNoWarningAndFewSpills) {
  for (const char* arch : {"sm_80", "sm_90a"}) {
    expect_no_warning_or_spill(
        {"jagged_linear", {{"bias", "true"}, {"grad", "true"}, {"width", "1024"}}}, arch);
    expect_no_warning_or_spill({"jagged_matmul", {{"form", "rows"}}}, arch);
    expect_no_warning_or_spill({"jagged_attention", {{"grad", "true"}}, kAttentionSpills}, arch);
  }
}

class Architecture : public testing::TestWithParam<const char*> {};

TEST_P(Architecture, CompilesWithNoWarningOrSpill) {
  for (const Sample& sample : kSamples) expect_no_warning_or_spill(sample, GetParam());
}

INSTANTIATE_TEST_SUITE_P(All, Architecture,
                         testing::Values("sm_80", "sm_86", "sm_89", "sm_90a", "sm_100", "sm_120"),
                         [](const auto& info) { return std::string(info.param); });

}  // namespace
}  // namespace kiln::runtime
