#include "tests/ops/arguments_test.h"

namespace kiln::test {
namespace {

class SampleArguments : public ArgumentsTest {
 protected:
  template <class Change>
  void expect(const std::string& message, Change change, const Call& call = {}) {
    LinearSampleArgs args = {.input = tensor(kBFloat16, {4, 16}),
                             .linear_weight = tensor(kBFloat16, {100, 16}),
                             .token = tensor(kInt64, {4})};
    change(args);
    expect_refusal([&] { linear_sample(runtime, args, call); }, "linear_sample", message);
  }
};

TEST_F(SampleArguments, TheHeadMustFit) {
  expect(kAccepted, [](auto& /*args*/) {});
  expect("be a matrix", [&](auto& args) { args.input = tensor(kBFloat16, {2, 2, 16}); });
  expect("linear_weight", [&](auto& args) { args.linear_weight = tensor(kFloat32, {100, 16}); });
  expect("multiples of 16 bytes",
         [&](auto& args) { args.input = tensor(kBFloat16, {4, 16}, {17, 1}); });
  expect("linear_bias", [&](auto& args) { args.linear_bias = tensor(kFloat32, {99}); });
  expect("valid_classes is 101", [](auto& args) { args.valid_classes = 101; });
}

TEST_F(SampleArguments, SettingsMustBeInRangeAndForEachRow) {
  expect(kAccepted, [](auto& args) { args.temperature = 0.0F; });
  expect("temperature is -1", [](auto& args) { args.temperature = -1.0F; });
  expect("top_p is 2", [](auto& args) { args.top_p = 2.0F; });
  expect("or shape [4]", [&](auto& args) { args.row_seed = tensor(kInt64, {3}); });
  expect("top_k is 5, but must be 0 with row_top_k", [&](auto& args) {
    args.top_k = 5;
    args.row_top_k = tensor(kInt32, {4});
  });
  expect("at least 4 words", [&](auto& args) { args.allowed = tensor(kInt32, {4, 3}); });
  expect("together", [&](auto& args) { args.penalty_classes = tensor(kInt32, {4, 3}); });
}

TEST_F(SampleArguments, WhatCannotBeHonouredIsRefused) {
  expect("token must be given", [](auto& args) { args.token = {}; });
  expect("from 1 to 256", [&](auto& args) {
    args.top_classes = tensor(kInt64, {4, 257});
    args.top_log_probs = tensor(kFloat32, {4, 257});
  });
  expect("cannot be used with class_start", [](auto& args) {
    args.class_start = 0;
    args.top_k = 2;
  });
  expect("cannot be batch_invariant", [&](auto& args) {
    args.batch_invariant = true;
    args.log_prob = tensor(kFloat32, {4});
    args.allowed = tensor(kInt32, {4, 4});
  });
  expect("needs at least", [](auto& /*args*/) {}, {.workspace_bytes = 16});
}

}  // namespace
}  // namespace kiln::test
