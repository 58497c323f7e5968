// The kiln command, run as a user runs it.
#include <fmt/format.h>
#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "runtime/core/tensor.h"
#include "tests/ops/cross_entropy/reference.h"
#include "tests/support/kernel_test.h"
#include "tests/support/numbers.h"
#include "tests/support/scratch.h"
#include "tools/safetensors/file.h"

namespace kiln::test {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;
using Values = std::vector<double>;

struct Named {
  std::string name;
  DType dtype;
  std::vector<std::int64_t> shape;
  Values values;
};

const Named kLogits = {"logits", DType::kBFloat16, {2, 3}, {1, 2, 4, 0.5, -1, 3}};
const Named kTarget = {"target", DType::kInt64, {2}, {1, -1}};

class Command : public KernelTest, protected Scratch {
 protected:
  Outcome run(const std::string& options) const {
    return kiln(fmt::format("run cross_entropy in -o out --device {} {}",
                            on_gpu() ? "cuda:0" : "host", options));
  }

  void expect_refusal(const Outcome& outcome, const std::string& message) const {
    EXPECT_EQ(outcome.status, 2);
    EXPECT_THAT(outcome.errors, HasSubstr(message));
    EXPECT_FALSE(fs::exists(path("out")));
  }

  void save(const std::vector<Named>& tensors) const {
    std::vector<safetensors::Source> sources;
    for (const Named& tensor : tensors) {
      const std::size_t size = size_of(tensor.dtype);
      sources.push_back(
          {tensor.name, runtime::to_dlpack(tensor.dtype), tensor.shape, tensor.values.size() * size,
           [&tensor, size](std::size_t, std::span<char> piece) {
             for (std::size_t i = 0; i < tensor.values.size(); ++i)
               encode(tensor.dtype, tensor.values[i], &std::as_writable_bytes(piece)[i * size]);
           }});
    }
    safetensors::write(path("in"), sources);
  }

  Values load(const std::string& name, DType dtype) const {
    const safetensors::Reader reader(path("out"));
    Values values;
    reader.read(reader.header().at(name), [&](std::size_t, std::span<char> piece) {
      for (std::size_t i = 0; i < piece.size(); i += size_of(dtype))
        values.push_back(decode(dtype, &std::as_bytes(piece)[i]));
    });
    return values;
  }
};

TEST_F(Command, RunAgreesWithTheReferenceAndThenHitsTheCache) {
  save({kLogits,
        kTarget,
        {"weight", DType::kFloat32, {3}, {1, 2, 3}},
        {"grad_output", DType::kFloat32, {2}, {-2, 1}}});
  const std::string options =
      "--grad --json --reduction none --ignore-index -1 --label-smoothing 0.25 --softcap=30 "
      "--argmax true --top-k 2";
  const Outcome first = run(options);
  ASSERT_EQ(first.status, 0) << first.errors;
  const reference::CrossEntropyOutput expected = reference::cross_entropy({.rows = 2,
                                                                           .classes = 3,
                                                                           .logits = kLogits.values,
                                                                           .target = {1, -1},
                                                                           .weight = {1, 2, 3},
                                                                           .grad_output = {-2, 1},
                                                                           .mean = false,
                                                                           .ignore_index = -1,
                                                                           .label_smoothing = 0.25,
                                                                           .softcap = 30});
  EXPECT_TRUE(all_close(load("loss", DType::kFloat32), expected.row_loss,
                        [](std::size_t) { return 1e-5; }));
  EXPECT_TRUE(
      all_close(load("lse", DType::kFloat32), expected.lse, [](std::size_t) { return 1e-5; }));
  EXPECT_TRUE(all_close(load("grad_logits", DType::kBFloat16), expected.grad, [&](std::size_t i) {
    return 1e-5 + rounding_error(DType::kBFloat16, expected.grad[i]);
  }));
  EXPECT_EQ(load("argmax", DType::kInt64), (Values{2, -1}));
  EXPECT_EQ(load("top_classes", DType::kInt64), (Values{2, 1, 2, 0}));

  const auto counts = [](const Outcome& outcome) {
    const auto report = nlohmann::json::parse(outcome.out);
    return std::pair<int, int>(report.at("compiled"), report.at("disk_hits"));
  };
  EXPECT_EQ(counts(first), std::pair(1, 0));
  EXPECT_EQ(counts(run(options)), std::pair(0, 1));
}

TEST_F(Command, ABackwardRunReadsTheStatisticsOfAForwardOne) {
  save({kLogits, kTarget});
  ASSERT_EQ(run("--ignore-index -1 --statistics --grad").status, 0);
  const Values fused = load("grad_logits", DType::kBFloat16);
  save({kLogits,
        kTarget,
        {"statistics", DType::kFloat32, {2, 2}, load("statistics", DType::kFloat32)}});
  ASSERT_EQ(run("--ignore-index -1 --backward").status, 0);
  EXPECT_EQ(load("grad_logits", DType::kBFloat16), fused);
}

TEST_F(Command, LinearCrossEntropyWritesTheGradientsOfWhatItIsGiven) {
  save({{"input", DType::kBFloat16, {1, 3, 1}, {1, 2, 4}},
        {"linear_weight", DType::kFloat32, {2, 1}, {1, 1}},
        {"linear_bias", DType::kFloat16, {2}, {0, 0}},
        {"target", DType::kInt32, {1, 3}, {7, 0, 0}}});
  const std::string command =
      fmt::format("run linear_cross_entropy in -o out --device {} --shift 1 --grad",
                  on_gpu() ? "cuda" : "host");
  expect_refusal(kiln(command + " --workspace-bytes 100"),
                 "workspace_bytes is 100, but this call needs at least");
  ASSERT_EQ(kiln(command + " --reduction sum").status, 0);
  EXPECT_NEAR(load("loss", DType::kFloat32).at(0), 2 * std::log(2), 1e-6);
  EXPECT_EQ(load("lse", DType::kFloat32).size(), 2);
  EXPECT_EQ(load("grad_input", DType::kBFloat16), (Values{0, 0, 0}));
  EXPECT_EQ(load("grad_linear_weight", DType::kFloat32), (Values{-1.5, 1.5}));
  EXPECT_EQ(load("grad_linear_bias", DType::kFloat16), (Values{-1, 1}));
}

TEST_F(Command, JaggedOperatorsWorkOnEachSegment) {
  constexpr DType kFloat = DType::kFloat32;
  const Named offsets = {"offsets", DType::kInt32, {4}, {0, 3, 3, 4}};
  const Named lengths = {"lengths", DType::kInt32, {3}, {2, 0, 1}};
  const auto jagged = [&](const std::string& rest) {
    return kiln(
        fmt::format("run jagged_{} in -o out --device {}", rest, on_gpu() ? "cuda" : "host"));
  };
  save({{"values", DType::kInt32, {4}, {1, 2, 9, 3}}, offsets, lengths});
  expect_refusal(jagged("pointwise"), "expression must be given");
  expect_refusal(jagged("pointwise --expression values/2"), "out_dtype must be given");
  ASSERT_EQ(jagged("pointwise --expression values/2 --out-dtype fp32").status, 0);
  EXPECT_EQ(load("out", kFloat), (Values{0.5, 1, 0, 1.5}));

  save({{"values", kFloat, {4}, {5, 5, NAN, 3}}, offsets, lengths});
  ASSERT_EQ(jagged("pointwise --expression 'y = values + 1; out = y * y;' --grad").status, 0);
  EXPECT_EQ(load("grad_values", kFloat), (Values{12, 12, 0, 8}));
  ASSERT_EQ(jagged("softmax").status, 0);
  EXPECT_EQ(load("out", kFloat), (Values{0.5, 0.5, 0, 1}));
  ASSERT_EQ(jagged("max --grad").status, 0);
  EXPECT_EQ(load("out", kFloat), (Values{5, -INFINITY, 3}));
  EXPECT_EQ(load("indices", DType::kInt64), (Values{0, -1, 0}));
  EXPECT_EQ(load("grad_values", kFloat), (Values{1, 0, 0, 1}));
  ASSERT_EQ(jagged("to_padded --padding 7").status, 0);
  EXPECT_EQ(load("out", kFloat), (Values{5, 5, 7, 7, 3, 7}));

  fs::remove(path("out"));
  save({{"values", kFloat, {3}, {1, 2, 3}}, offsets});
  expect_refusal(jagged("sum"), "segment 2 has the offset 4");
}

TEST_F(Command, ProductsAndAttentionWorkOnEachSegment) {
  constexpr DType kFloat = DType::kFloat32;
  const Named offsets = {"offsets", DType::kInt32, {3}, {0, 2, 3}};
  const Named values = {"values", kFloat, {3, 1}, {1, 2, 3}};
  const auto jagged = [&](const std::string& rest) {
    return kiln(fmt::format("run jagged_{} in -o out --grad --device {}", rest,
                            on_gpu() ? "cuda" : "host"))
        .status;
  };
  save({values, offsets, {"weight", kFloat, {2, 1}, {2, -1}}, {"bias", kFloat, {2}, {10, 20}}});
  ASSERT_EQ(jagged("linear"), 0);
  EXPECT_EQ(load("out", kFloat), (Values{12, 19, 14, 18, 16, 17}));
  EXPECT_EQ(load("grad_weight", kFloat), (Values{6, 6}));
  EXPECT_EQ(load("grad_bias", kFloat), (Values{3, 3}));

  save({values, offsets, {"other", kFloat, {3, 1}, {4, 5, 6}}});
  ASSERT_EQ(jagged("matmul --transpose-input --other-ragged-dim 1"), 0);
  EXPECT_EQ(load("out", kFloat), (Values{14, 18}));
  EXPECT_EQ(load("grad_other", kFloat), values.values);

  save({{"query", kFloat, {3, 1, 1}, {1, 1, 1}},
        {"key", kFloat, {4, 1, 1}, {0, 0, 0, 0}},
        {"value", kFloat, {4, 1, 1}, {2, 6, 7, 9}},
        offsets,
        {"kv_offsets", DType::kInt32, {3}, {0, 2, 4}},
        {"lift", kFloat, {2}, {0, 0}}});
  ASSERT_EQ(jagged("attention --is-causal --score-mod 'score + lift[kv_idx]'"), 0);
  EXPECT_EQ(load("out", kFloat), (Values{2, 4, 7}));
  const auto near = [](const Values& expected) {
    return testing::Pointwise(testing::DoubleNear(1e-6), expected);
  };
  EXPECT_THAT(load("lse", kFloat), near({0, std::log(2), 0}));
  EXPECT_THAT(load("grad_value", kFloat), near({1.5, 0.5, 1, 0}));
  EXPECT_THAT(load("grad_lift", kFloat), near({-1, 1}));
}

TEST_F(Command, BadInputExitsWithTwoAndWritesNothing) {
  expect_refusal(run(""), "cannot open in");
  write("in", "not a safetensors file");
  expect_refusal(run(""), "in is not a valid safetensors file");
  save({kLogits, kTarget});
  expect_refusal(run(""), "cross_entropy: target is -1 in row 1");
  expect_refusal(run("--softcap -3"), "cross_entropy: softcap is -3");
  expect_refusal(run("--reduction median"),
                 "reduction is 'median', but must be one of mean, sum, none");
  expect_refusal(run("--smoothing 0.1"), "--smoothing");
  expect_refusal(kiln("run cross_entropi in -o out"), "the nearest is 'cross_entropy'");
  expect_refusal(kiln("run cross_entropy in -o out --device tpu"), "--device is 'tpu'");
  expect_refusal(kiln("run cross_entropy in -o absent/out"), "not a writable directory");
  expect_refusal(kiln("run cross_entropy in -o ."), "not a regular file");
  expect_refusal(kiln("run cross_entropy in -o ./in"), "is the input");
  save({{"logit", kLogits.dtype, kLogits.shape, kLogits.values}, kTarget});
  expect_refusal(run(""), "passing over logit;");
}

TEST_F(Command, AFailedRunKeepsTheOldOutput) {
  save({kLogits, kTarget});
  write("out", "old");
  EXPECT_EQ(run("").status, 2);
  EXPECT_EQ(read("out"), "old");
}

TEST_F(Command, AnOutputKeepsItsMode) {
  save({kLogits, kTarget});
  write("out", "old");
  fs::permissions(path("out"), fs::perms(0600));
  ASSERT_EQ(run("--ignore-index -1").status, 0);
  EXPECT_EQ(load("loss", DType::kFloat32).size(), 1);
  EXPECT_EQ(fs::status(path("out")).permissions(), fs::perms(0600));
}

TEST_F(Command, AutoSaysWhichDeviceItTook) {
  save({kLogits});
  expect_refusal(run(""), "no tensor named target");
  EXPECT_THAT(kiln("run cross_entropy in -o out --argmax").out,
              testing::ContainsRegex(on_gpu() ? "on cuda:0" : "on (host|cuda:0)"));
}

TEST_F(Command, EmitPrintsSourceOrPtxWithResources) {
  const Outcome source = kiln(
      "emit cross_entropy --classes 50257 --dtype torch.float16 --softcap 30 --reduction none");
  EXPECT_THAT(source.out, testing::AllOf(HasSubstr("kPeels = true"), HasSubstr("kSoftcap = true"),
                                         HasSubstr(" registers")));
  EXPECT_THAT(kiln("emit cross_entropy --classes 8 --arch sm_80 --ptx").out,
              HasSubstr(".target sm_80"));
  expect_refusal(kiln("emit cross_entropy"), "classes must be given");
  expect_refusal(kiln("emit cross_entropy --classes 8 --arch sm_70"),
                 "unknown architecture 'sm_70'");
}

TEST_F(Command, EveryCommandHasHelp) {
  for (const std::string command :
       {"", "run", "run cross_entropy", "emit cross_entropy", "bench", "info"}) {
    const Outcome help = kiln(command + " --help");
    EXPECT_EQ(help.status, 0);
    EXPECT_THAT(help.out, HasSubstr("Usage: kiln " + command));
  }
  EXPECT_EQ(kiln("").status, 2);
  EXPECT_EQ(nlohmann::json::parse(kiln("info --json").out).at("version"), kiln_version());
}

}  // namespace
}  // namespace kiln::test
