#include "tests/ops/arguments_test.h"

namespace kiln::test {
namespace {

class LinearArguments : public ArgumentsTest {
 protected:
  // Makes the call with `args`, and then restores them to a good one.
  void expect(const std::string& message, bool backward = false) {
    expect_refusal(
        [&] {
          backward ? runtime.linear_cross_entropy_backward(args, call)
                   : runtime.linear_cross_entropy(args, call);
        },
        "linear_cross_entropy", message);
    args = good;
    call = {};
  }

  const LinearCrossEntropyArgs good = {.input = tensor(kBFloat16, {2, 4, 8}),
                                       .linear_weight = tensor(kBFloat16, {10, 8}),
                                       .target = tensor(kInt64, {2, 4}),
                                       .loss = tensor(kFloat32, {})};
  LinearCrossEntropyArgs args = good;
  Call call;
};

TEST_F(LinearArguments, Types) {
  expect(kAccepted);
  args.linear_weight = tensor(kFloat16, {10, 8});
  expect("linear_weight has dtype fp16, but must be bf16 or fp32");
  args.grad_input = tensor(kFloat32, {2, 4, 8});
  expect("grad_input has dtype fp32, but must be bf16");
  args.class_start = 0;
  args.valid_classes = 20;
  args.shard_summary = tensor(kInt32, {2, 4, 8});
  args.grad_input = tensor(kBFloat16, {2, 4, 8});
  expect("grad_input has dtype bf16, but must be fp32");
  args.acc_dtype = kFloat16;
  expect("acc_dtype has dtype fp16");
}

TEST_F(LinearArguments, GradientsOfOtherOutputs) {
  const auto ask = [&] {
    args.grad_input = tensor(kBFloat16, {2, 4, 8});
    args.given_classes = tensor(kInt32, {2, 4, 3});
    args.given_log_probs = tensor(kFloat32, {2, 4, 3});
    args.grad_given_log_probs = tensor(kFloat32, {2, 4, 3});
    args.statistics = tensor(kFloat32, {2, 4, 4});
  };
  ask();
  args.target = args.loss = {};
  expect(kAccepted, /*backward=*/true);
  ask();
  args.target = args.loss = args.grad_given_log_probs = {};
  expect("a gradient needs a target, or else grad_lse");
  ask();
  args.given_log_probs = {};
  expect("given_classes is given, so given_log_probs must be too", /*backward=*/true);
  ask();
  args.given_classes = {};
  expect("grad_given_log_probs is given, so given_classes must be too", /*backward=*/true);
  ask();
  args.grad_given_log_probs = tensor(kFloat32, {2, 4, 2});
  expect("grad_given_log_probs has shape [2, 4, 2], but must have shape [2, 4, 3]");
  ask();
  args.filter_eps = 0.01F;
  expect("filter_eps cannot be used with a gradient for given_log_probs");
  args.mean_logit = tensor(kFloat32, {2});
  expect("mean_logit has shape [2], but must have shape [2, 4]");
}

TEST_F(LinearArguments, Shapes) {
  args.linear_weight = {};
  expect("input and linear_weight must be given");
  args.linear_weight = tensor(kBFloat16, {8, 10});
  expect(
      "linear_weight has shape [8, 10], but must start with 1 to 2^30 classes, end with the "
      "input's 8 features");
  args.linear_weight = tensor(kBFloat16, {10, 8}, {1, 10});
  expect("stride 1 along its last dimension");
  args.linear_bias = tensor(kFloat32, {9});
  expect("linear_bias has shape [9], but must have shape [10]");
  args.linear_weight = tensor(kBFloat16, {10, 3, 8});
  expect("target has shape [2, 4], but must have shape [2, 4, 3]");
  args.shift = 1;
  args.lse = tensor(kFloat32, {2, 4});
  expect("lse has shape [2, 4], but must have shape [2, 3]");
  args.linear_weight = tensor(kBFloat16, {10, 2, 2, 8}, {64, 32, 8, 1});
  args.target = tensor(kInt64, {2, 4, 2, 2});
  expect("one stride through all its positions");
}

TEST_F(LinearArguments, Options) {
  args.shift = -1;
  expect("shift is -1");
  args.batch_chunk_size = -1;
  expect("batch_chunk_size is -1");
  args.acc_policy = static_cast<AccPolicy>(9);
  expect("acc_policy is 9");
  args.grad_linear_bias = tensor(kFloat32, {10});
  expect("grad_linear_bias needs linear_bias");
  args.grad_entropy = 1.0F;
  expect("grad_entropy is given, so entropy must be too");
  args.target = tensor(kFloat32, {2, 4, 10});
  args.token_scaling = true;
  expect("need a target of class indices");
  args.statistics = tensor(kFloat32, {2, 4, 4});
  expect("must be given a gradient", /*backward=*/true);
}

TEST_F(LinearArguments, Filtering) {
  const auto filtered = [&](float threshold) {
    args.filter_eps = threshold;
    args.grad_input = tensor(kBFloat16, {2, 4, 8});
    args.filter_report = tensor(kFloat32, {2});
  };
  filtered(KILN_FILTER_AUTO);
  expect(kAccepted);
  filtered(2);
  expect("filter_eps is 2, but must be from 0 to 1");
  filtered(0);
  args.filter_eps = {};
  expect("filter_report is given, so filter_eps must be too");
  filtered(0);
  args.filter_report = tensor(kFloat32, {});
  expect("filter_report has shape [], but must have shape [2]");
  filtered(0);
  args.label_smoothing = 0.1F;
  expect("filter_eps needs a target of class indices, and no label_smoothing");
  filtered(0);
  args.batch_invariant = true;
  expect("with batch_invariant its gradients must come from the backward call");
  filtered(0);
  args.linear_weight = tensor(kBFloat16, {10, 3, 8});
  args.target = tensor(kInt64, {2, 4, 3});
  expect("filter_eps needs a classifier with one position, but it has 3");
}

TEST_F(LinearArguments, Memory) {
  args.grad_input = args.input;
  expect("grad_input overlaps input");
  const std::size_t minimum = runtime.linear_cross_entropy_workspace_bytes(args).minimum;
  call.workspace_bytes = minimum - 1;
  expect("but this call needs at least " + std::to_string(minimum));
  call.workspace_bytes = minimum;
  expect(kAccepted);
}

}  // namespace
}  // namespace kiln::test
