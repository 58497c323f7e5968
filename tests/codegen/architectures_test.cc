// The kernels compile for every GPU architecture, with each NVRTC that tools/dev has installed from
// NVIDIA's wheels. That takes no GPU.
#include <elf.h>
#include <gmock/gmock.h>

#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <set>

#include "runtime/cuda/nvrtc_compiler.h"
#include "runtime/ops/registry.h"
#include "runtime/support/error.h"

namespace kiln::runtime {
namespace {

using testing::ContainsRegex;
using testing::HasSubstr;
using testing::Not;

struct Sample {
  std::string op;
  codegen::Settings problem;
  int max_spilled_bytes = 0;
};

// Its fastest tiles leave no room for a few values that each step uses once.
constexpr int kAttentionSpills = 128;

template <class T>
T read_at(const std::string& cubin, std::size_t offset) {
  T value;
  std::memcpy(&value, &cubin.at(offset), sizeof(T));
  return value;
}

// Whether some P2R merges predicates into a register, which set_bit_if() is there to prevent. One
// that merely spills them has the zero register as its source.
bool merges_predicates(const std::string& cubin) {
  constexpr std::uint32_t kOpcodeBits = 0xfff;
  constexpr std::uint32_t kP2R = 0x803;
  constexpr std::uint32_t kZeroRegister = 0xff;
  constexpr std::size_t kInstructionBytes = 16;
  const auto file = read_at<Elf64_Ehdr>(cubin, 0);
  for (std::size_t i = 0; i < file.e_shnum; ++i) {
    const auto section = read_at<Elf64_Shdr>(cubin, file.e_shoff + i * file.e_shentsize);
    if ((section.sh_flags & SHF_EXECINSTR) == 0) continue;
    for (std::size_t at = 0; at < section.sh_size; at += kInstructionBytes) {
      const auto word = read_at<std::uint32_t>(cubin, section.sh_offset + at);
      if ((word & kOpcodeBits) == kP2R && word >> 24 != kZeroRegister) return true;
    }
  }
  return false;
}

// Between them they have every primitive.
const std::vector<Sample> kPrimitiveSamples = {
    {"cross_entropy", {{"classes", "50257"}, {"grad", "true"}}},
    {"cross_entropy", {{"classes", "1000"}, {"backward", "true"}, {"dtype", "fp16"}}},
    {"cross_entropy", {{"classes", "501"}, {"dtype", "fp32"}, {"target_logit", "bf16"}}},
    {"cross_entropy", {{"classes", "150"}, {"grad", "true"}, {"strided", "true"}}},
    {"sample", {{"classes", "50257"}, {"penalties", "true"}, {"selects", "true"}}},
    {"linear_sample",
     {{"classes", "50257"}, {"features", "512"}, {"rows", "8"}, {"allowed", "true"}}},
    {"jagged_attention", {{"paged", "true"}}, kAttentionSpills},
    {"normalize",
     {{"function", "layer_norm"},
      {"columns", "20000"},
      {"weight", "bf16"},
      {"backward", "true"},
      {"grad_weight", "true"}}},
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
     {{"head_size", "64"},
      {"score_mod", "tanh(score)"},
      {"mask_mod", "q_idx // 100 == kv_idx // 100 and (q_len - q_idx + head) % 7 != 0"}},
     kAttentionSpills},
};

// These have no primitive of their own, so one architecture for each main loop will do.
const std::vector<Sample> kGemmSamples = {
    {"linear_cross_entropy",
     {{"classes", "50257"}, {"features", "4096"}, {"grad", "true"}, {"filter_eps", "auto"}}},
    {"linear_cross_entropy",
     {{"classes", "50257"}, {"features", "4096"}, {"grad", "true"}, {"dtype", "fp16"}}},
    {"linear_cross_entropy",
     {{"classes", "50257"},
      {"features", "4096"},
      {"grad", "true"},
      {"grad_given_classes", "int64"},
      {"entropy", "true"},
      {"mean_logit", "true"},
      {"log_sum_sq_probs", "true"}}},
    {"linear_divergence",
     {{"classes", "50257"},
      {"features", "4096"},
      {"grad", "true"},
      {"dtype", "fp16"},
      {"entropy", "true"}}},
    {"jagged_linear", {{"bias", "true"}, {"grad", "true"}, {"width", "1024"}}},
    {"jagged_matmul", {{"form", "rows"}}},
    {"jagged_attention", {{"grad", "true"}}, kAttentionSpills},
};

// A process has one NVRTC, which the build file names.
class Nvrtc : public testing::Test {
 protected:
  static std::string version() { return std::getenv("KILN_TEST_NVRTC"); }

  void SetUp() override {
    const char* wheels = std::getenv("KILN_NVRTC_WHEELS");
    if (wheels == nullptr) GTEST_SKIP() << "tools/dev test installs the wheels";
    const std::filesystem::path home = std::filesystem::path(wheels) / ("nvrtc-" + version()) /
                                       "nvidia" / (is_cuda_12() ? "cuda_nvrtc" : "cu13");
    setenv("CUDA_HOME", home.c_str(), 1);
  }

  static bool is_cuda_12() { return version().starts_with("12."); }

  static void expect_clean(const Sample& sample, std::string_view arch) {
    // Operators share many kernels.
    static std::set<std::string> seen;
    const codegen::DeviceProfile profile = codegen::profile_for_arch(arch);
    for (const codegen::Launch& launch :
         find_operator(sample.op).plan(sample.problem, profile, {}).launches) {
      const std::string source = emit_source(launch.kernel);
      if (!seen.insert(profile.arch + source).second) continue;
      const Compiled compiled = NvrtcCompiler(profile.arch).compile(source, nullptr);
      ASSERT_EQ(compiled.variant, "nvrtc-" + version());
      EXPECT_THAT(compiled.binary, testing::StartsWith("\177ELF"));
      EXPECT_FALSE(merges_predicates(compiled.binary)) << source;
      // Serialised wgmma is a "Potential Performance Loss".
      EXPECT_THAT(compiled.log, Not(ContainsRegex("warning|Performance Loss"))) << source;
      const std::size_t end = compiled.log.find(" bytes spill stores");
      ASSERT_NE(end, std::string::npos);
      // Register budgets are fitted to one compiler.
      if (version() != "13.0") continue;
      EXPECT_LE(std::stoi(compiled.log.substr(compiled.log.rfind(' ', end - 1))),
                sample.max_spilled_bytes)
          << source;
    }
  }
};

TEST_F(Nvrtc, CompilesEveryOperatorForHopper) {
  // The named operators are all calls of this one, which has no default problem.
  std::set<std::string_view> sampled = {"jagged_evaluate"};
  for (const auto* samples : {&kPrimitiveSamples, &kGemmSamples}) {
    for (const Sample& sample : *samples) {
      expect_clean(sample, "sm_90a");
      sampled.insert(sample.op);
    }
  }
  for (const Operator* op : listed_operators()) {
    if (!sampled.contains(op->name())) expect_clean({std::string(op->name()), {}}, "sm_90a");
  }
}

TEST_F(Nvrtc, MergesPredicatesWhereAMaskIsBuiltWithOr) {
  const std::string source = R"(extern "C" __global__ void pack(int row, bool any, unsigned* out) {
    unsigned mask = 0;
    for (int bit = 0; bit < 16; ++bit)
      mask |= unsigned{(threadIdx.x + bit) / 100 == row && any} << bit;
    out[threadIdx.x] = mask;
  })";
  EXPECT_TRUE(merges_predicates(NvrtcCompiler("sm_90a").compile(source, nullptr).binary));
}

TEST_F(Nvrtc, CompilesThePortableKernels) {
  for (const Sample& sample : kPrimitiveSamples) expect_clean(sample, "sm_80");
  for (const Sample& sample : kGemmSamples) expect_clean(sample, "sm_80");
}

// Its tiles fill the shared memory of the smaller GPUs to the last kilobyte.
TEST_F(Nvrtc, CompilesTheWidestAttentionForASmallGpu) {
  if (is_cuda_12()) GTEST_SKIP() << "one compiler shows that the tiles fit";
  expect_clean(
      {"jagged_attention", {{"dtype", "fp32"}, {"head_size", "256"}, {"grad", "true"}}, 4096},
      "sm_86");
}

class Architecture : public Nvrtc, public testing::WithParamInterface<std::string_view> {};

TEST_P(Architecture, CompilesEveryPrimitive) {
  const bool is_blackwell = GetParam().starts_with("sm_1");
  if (is_blackwell && is_cuda_12() && version() < "12.8") {
    EXPECT_THAT([] { expect_clean(kPrimitiveSamples[0], GetParam()); },
                testing::ThrowsMessage<Error>(HasSubstr("needs NVRTC 12.8 or later")));
    return;
  }
  if (!is_blackwell && std::getenv("KILN_TEST_FULL") == nullptr)
    GTEST_SKIP() << "its instructions are sm_80's, so only a full run compiles for it";
  for (const Sample& sample : kPrimitiveSamples) expect_clean(sample, GetParam());
}

INSTANTIATE_TEST_SUITE_P(All, Architecture, testing::Values("sm_86", "sm_89", "sm_100", "sm_120"),
                         [](const auto& info) { return std::string(info.param); });

}  // namespace
}  // namespace kiln::runtime
