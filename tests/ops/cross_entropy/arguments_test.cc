// Bad arguments, which are refused before any device is opened or any memory touched.
#include <cmath>

#include "tests/ops/arguments_test.h"

namespace kiln::test {
namespace {

class CrossEntropyArguments : public ArgumentsTest {
 protected:
  // Makes the call with `args`, and then restores them to a good one.
  void expect(const std::string& message, bool backward = false) {
    expect_refusal(
        [&] {
          backward ? runtime.cross_entropy_backward(args, call) : runtime.cross_entropy(args, call);
        },
        "cross_entropy", message);
    args = good;
    call = {};
  }

  static constexpr std::uintptr_t kLogitsAddress = kSpacing;
  const CrossEntropyArgs good = {.logits = tensor(kBFloat16, {4, 10}),
                                 .target = tensor(kInt64, {4}),
                                 .loss = tensor(kFloat32, {})};
  CrossEntropyArgs args = good;
  Call call;
};

TEST_F(CrossEntropyArguments, Types) {
  expect(kAccepted);
  args.logits = tensor({kDLFloat, 64, 1}, {4, 10});
  expect("logits has dtype fp64, but must be fp16, bf16 or fp32");
  args.target = tensor({kDLUInt, 8, 1}, {4});
  expect("target has dtype uint8");
  args.loss = tensor(kBFloat16, {});
  expect("loss has dtype bf16, but must be fp32");
  args.grad_logits = tensor(kFloat32, {4, 10});
  expect("grad_logits has dtype fp32, but must be bf16");
  args.argmax = tensor(kInt32, {4});
  expect("argmax has dtype int32, but must be int64");
}

TEST_F(CrossEntropyArguments, Shards) {
  const auto as_shard = [&] {
    args.class_start = 30;
    args.valid_classes = 25;
    args.shard_summary = tensor(kInt32, {4, 8});
  };
  as_shard();
  args.weight = tensor(kFloat32, {40});
  expect(kAccepted);
  as_shard();
  args.weight = tensor(kFloat32, {10});
  expect("weight has shape [10], but must have shape [25]");
  as_shard();
  args.valid_classes = {};
  expect("class_start is given, so valid_classes must be too");
  as_shard();
  args.class_start = -1;
  expect("class_start is -1");
  as_shard();
  args.shard_summary = {};
  expect("class_start is given, so shard_summary or shard_summaries must be too");
  args.shard_summary = tensor(kInt32, {4, 8});
  expect("shard_summary is given, so class_start must be too");
  as_shard();
  args.top_classes = tensor(kInt64, {4, 2});
  args.top_log_probs = tensor(kFloat32, {4, 2});
  expect("shard_summary has shape [4, 8], but must have shape [4, 12]");
  as_shard();
  args.shard_summaries = tensor(kInt32, {4, 8});
  expect("must have a dimension of 1 to 2^30 shards, then [4], then [8]");
  as_shard();
  args.grad_logits = tensor(kBFloat16, {4, 10});
  expect("with class_start, gradients come from the backward call");
  as_shard();
  args.rank = tensor(kInt64, {4});
  expect("rank and target_logit cannot be used with class_start");
}

TEST_F(CrossEntropyArguments, Shapes) {
  args.logits = tensor(kBFloat16, {4, 0});
  expect("logits has shape [4, 0], but must end in a dimension of 1 to 2^30 classes");
  args.logits = tensor(kBFloat16, {-4, 10});
  expect("no negative size");
  args.logits = tensor(kBFloat16, {std::int64_t{1} << 31, 10});
  expect("fewer than 2^31 rows");
  args.logits = tensor(kBFloat16, {std::int64_t{1} << 40, std::int64_t{1} << 40, 10});
  expect("at most 2^56 elements");
  args.target = tensor(kInt64, {5});
  expect("target has shape [5], but must have shape [4]");
  args.target = tensor(kFloat32, {4});
  expect("class indices are int32 or int64");
  args.weight = tensor(kFloat32, {9});
  expect("weight has shape [9], but must have shape [10]");
  args.reduction = Reduction::kNone;
  expect("loss has shape [], but must have shape [4]");
  args.grad_output = tensor(kFloat32, {4});
  expect("grad_output has shape [4], but must have one element");
  args.temperature = tensor(kFloat32, {3});
  expect("temperature has shape [3], but must have one element, or shape [4]");
  args.top_classes = tensor(kInt64, {4, 11});
  args.top_log_probs = tensor(kFloat32, {4, 11});
  expect("at most 10 classes");
}

TEST_F(CrossEntropyArguments, Values) {
  args.label_smoothing = 1.5F;
  expect("label_smoothing is 1.5, but must be from 0 to 1");
  args.label_smoothing = NAN;
  expect("label_smoothing is nan");
  args.softcap = 0.0F;
  expect("softcap is 0, but must be finite and at least 2^-126");
  args.temperature = -1.0F;
  expect("temperature is -1");
  args.z_loss = INFINITY;
  expect("z_loss is inf");
  args.valid_classes = 11;
  expect("valid_classes is 11, but must be from 1 to the 10 columns");
  args.reduction = static_cast<Reduction>(3);
  expect("reduction is 3");
}

TEST_F(CrossEntropyArguments, OptionsThatNeedOthers) {
  args.logits = {};
  expect("logits must be given");
  args.loss = {};
  expect("target is given, so loss must be too");
  args.top_classes = tensor(kInt64, {4, 2});
  expect("top_classes is given, so top_log_probs must be too");
  args = {.logits = args.logits, .grad_logits = args.logits};
  expect("a gradient needs a target");
  args.target = tensor(kFloat32, {4, 10});
  args.ignore_index = 3;
  expect("ignore_index is 3");
  args.reduction = Reduction::kSum;
  args.divisor = 2.0F;
  expect("divisor needs the reduction mean");
  args.target_logit = tensor(kFloat32, {4});
  args.softcap = 30.0F;
  expect("need real logits");
  args.grad_logits = args.logits;
  expect("statistics must be given", /*backward=*/true);
}

TEST_F(CrossEntropyArguments, Memory) {
  args.logits = tensor(kBFloat16, {4, 10}, {1, 4});
  args.batch_invariant = true;
  expect("each need logits and a gradient whose last dimension has stride 1");
  args.batch_invariant = false;
  args.logits = tensor(kBFloat16, {4, 10}, {std::int64_t{1} << 62, 1});
  expect("span at most 2^56 elements");
  args.lse = tensor(kFloat32, {4}, {2});
  expect("must be contiguous");
  args.logits = at(0, kBFloat16, {4, 10});
  expect("logits has elements, but its data is null");
  args.target = at(0x70000004, kInt64, {4});
  expect("a multiple of its element's 8 bytes");
  args.target = at(0x70000000, kInt64, {4}, {}, kHost);
  expect("target is on the host");
  args.logits = tensor(kBFloat16, {2, 2, 2, 2, 2, 3}, {1024, 256, 64, 16, 4, 1});
  args.target = tensor(kInt64, {2, 2, 2, 2, 2});
  expect("more than 4 that cannot be merged");
}

TEST_F(CrossEntropyArguments, Overlaps) {
  args.grad_logits = args.logits;
  expect(kAccepted);
  args.grad_logits = at(kLogitsAddress + 2, kBFloat16, {4, 10});
  expect("grad_logits overlaps logits, but must be exactly the same view or be separate from it");
  args.lse = at(kLogitsAddress + 76, kFloat32, {4});
  expect("lse overlaps logits");
  args.lse = at(kLogitsAddress + 80, kFloat32, {4});
  expect(kAccepted);
  args.lse = args.entropy = tensor(kFloat32, {4});
  expect("entropy overlaps lse");
  args.grad_logits = tensor(kBFloat16, {4, 10}, {9, 1});
  expect("give each element a place of its own");
  args.logits = args.grad_logits = tensor(kBFloat16, {4, 10}, {0, 1});
  expect("give each element a place of its own");
}

TEST_F(CrossEntropyArguments, ColumnRangesOfOneMatrixAreSeparate) {
  for (const int first_column : {9, 10, 14, 15}) {
    args.logits = at(kLogitsAddress, kBFloat16, {4, 10}, {24, 1});
    args.grad_logits = at(kLogitsAddress + 2 * first_column, kBFloat16, {4, 10}, {24, 1});
    expect(first_column == 10 || first_column == 14 ? kAccepted : "overlaps");
  }
}

TEST_F(CrossEntropyArguments, WorkspaceAndStatus) {
  void* const elsewhere = tensor(kFloat32, {4}).dlpack().data;
  call = {.workspace = elsewhere, .workspace_bytes = 23};
  expect("workspace_bytes is 23, but this call needs 24");
  call = {.workspace = static_cast<char*>(elsewhere) + 4, .workspace_bytes = 24};
  expect("a multiple of 16 bytes");
  call = {.workspace = args.logits.get()->data, .workspace_bytes = 24};
  expect("the workspace overlaps logits");
  call.status = tensor(kInt64, {2});
  expect("status has shape [2], but must have shape [3]");
}

}  // namespace
}  // namespace kiln::test
