#include "tests/ops/arguments_test.h"

namespace kiln::test {
namespace {

class DivergenceArguments : public ArgumentsTest {
 protected:
  // Makes the call with `args`, and then restores them to a good one.
  void expect(const std::string& message, const Call& call = {}) {
    expect_refusal([&] { runtime.linear_divergence(args, call); }, "linear_divergence", message);
    args = good;
  }

  const LinearDivergenceArgs good = {.input = tensor(kBFloat16, {2, 4, 8}),
                                     .linear_weight = tensor(kBFloat16, {10, 8}),
                                     .teacher_input = tensor(kFloat16, {2, 4, 16}),
                                     .teacher_linear_weight = tensor(kFloat32, {10, 16}),
                                     .loss = tensor(kFloat32, {})};
  LinearDivergenceArgs args = good;
};

TEST_F(DivergenceArguments, Tensors) {
  expect(kAccepted);
  args.teacher_input = {};
  expect("teacher_input and teacher_linear_weight must be given");
  args.teacher_input = tensor(kFloat16, {2, 3, 16});
  expect("teacher_input has shape [2, 3, 16]");
  args.teacher_linear_weight = tensor(kFloat16, {12, 16});
  expect("teacher_linear_weight has shape [12, 16], but must have the student's 10 classes");
  args.linear_weight = tensor(kBFloat16, {10, 2, 8});
  expect("linear_weight has shape [10, 2, 8], but must have two dimensions");
  args.teacher_linear_bias = tensor(kFloat32, {9});
  expect("teacher_linear_bias has shape [9], but must have shape [10]");
  args.target = tensor(kFloat32, {2, 4, 10});
  expect("target has dtype fp32");
  args.loss = {};
  expect("loss must be given");
  args.shift = 1;
  args.entropy = tensor(kFloat32, {2, 4});
  expect("entropy has shape [2, 4], but must have shape [2, 3]");
  args.grad_input = args.input;
  expect("overlap");
}

TEST_F(DivergenceArguments, Options) {
  args.beta = 1.5F;
  expect("beta is 1.5, but must be from 0 to 1");
  args.teacher_logit_scale = 0.0F;
  expect("teacher_logit_scale is 0");
  args.temperature = 1e30F;
  args.logit_scale = 1e-30F;
  expect("temperature over logit_scale is inf");
  args.valid_classes = 11;
  expect("valid_classes is 11, but must be from 1 to the 10 that both have");
  args.reduction = Reduction::kSum;
  args.divisor = 2.0F;
  expect("divisor needs the reduction mean");
  expect("workspace_bytes is 100, but this call needs at least", {.workspace_bytes = 100});
}

TEST_F(DivergenceArguments, MemoryIsBoundedWhateverTheRows) {
  const auto bytes_for = [&](std::int64_t rows) {
    return runtime.linear_divergence_workspace_bytes(
        {.input = tensor(kBFloat16, {rows, 2048}),
         .linear_weight = tensor(kBFloat16, {150000, 2048}),
         .teacher_input = tensor(kBFloat16, {rows, 4096}),
         .teacher_linear_weight = tensor(kBFloat16, {150000, 4096}),
         .loss = tensor(kFloat32, {}),
         .grad_input = tensor(kBFloat16, {rows, 2048})});
  };
  EXPECT_LT(bytes_for(1 << 20).minimum, 128U << 20);
  EXPECT_LT(bytes_for(1 << 20).preferred, 2048ULL << 20);
}

}  // namespace
}  // namespace kiln::test
