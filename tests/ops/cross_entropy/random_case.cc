#include "tests/ops/cross_entropy/random_case.h"

#include <cmath>

namespace kiln::test {
namespace {

class Trial : LossTrial {
 public:
  explicit Trial(const LossCase& test) : LossTrial(test, parse_shape(test.rows)) {
    const Shape shape = with_last(test.classes + test.padding);
    given.logits = draw(test.dtype, given.rows * given.classes, std::normal_distribution(1.0, 3.0));
    const GuardedTensor& logits = input(test.dtype, shape, padded(given.logits, NAN), test.layout);
    args.logits = logits;
    if (is_index(test.target))
      args.target =
          input(test.target, leading, {given.target.begin(), given.target.end()}, row_layout());
    if (is_float(test.target))
      args.target = input(test.target, shape, padded(given.probabilities, NAN), test.grad_layout);
    expected_ = reference::cross_entropy(given);
    bind_outputs(expected_);
    if (test.gradient == Gradient::kFusedInPlace || test.gradient == Gradient::kBackwardInPlace) {
      grad_ = &logits;
    } else if (test.gradient != Gradient::kNone) {
      grad_ = &output(test.dtype, shape, test.grad_layout);
    }
  }

  void check(Runtime& runtime) {
    test.sharded ? run_in_shards(runtime) : run(runtime);
    compare(grad_);
    if (grad_ != nullptr) compare_gradient();
  }

 private:
  void run(Runtime& runtime) {
    const bool separate = test.gradient >= Gradient::kBackward;
    if (separate) args.statistics = output(DType::kFloat32, with_last(2));
    if (grad_ != nullptr && !separate) args.grad_logits = *grad_;
    const Call call = call_with(runtime.cross_entropy_workspace_bytes(args));
    runtime.cross_entropy(args, call);
    if (separate) {
      args.grad_logits = *grad_;
      runtime.cross_entropy_backward(args, call);
    }
  }

  void run_in_shards(Runtime& runtime) {
    args.statistics = output(DType::kFloat32, with_last(3));
    const Call call = call_with(runtime.cross_entropy_workspace_bytes(args));
    const auto args_for = [&](Shard shard) {
      CrossEntropyArgs own = args;
      own.class_start = shard.first;
      own.logits = part_of(args.logits, leading.size(), shard);
      if (is_float(test.target)) own.target = part_of(args.target, leading.size(), shard);
      own.grad_logits = part_of(args.grad_logits, leading.size(), shard);
      return own;
    };
    forward_in_shards(args_for, [&](const auto& own) { runtime.cross_entropy(own, call); });
    if (grad_ == nullptr) return;
    args.grad_logits = *grad_;
    for (const Shard shard : shards()) runtime.cross_entropy_backward(args_for(shard), call);
  }

  void compare_gradient() const {
    const std::vector<double> grad = padded(expected_.grad, 0);
    const std::vector<double> terms = padded(expected_.grad_terms, 0);
    EXPECT_TRUE(all_close(grad_->values(), grad, [&](std::size_t i) {
      const double error = kArithmeticError * terms[i];
      return terms[i] == 0
                 ? 0
                 : error + kUnderflow + rounding_error(test.dtype, std::abs(grad[i]) + error);
    })) << "grad_logits";
  }

  reference::CrossEntropyOutput expected_;
  const GuardedTensor* grad_ = nullptr;
};

}  // namespace

void check_cross_entropy(const LossCase& test, Runtime& runtime) { Trial(test).check(runtime); }

}  // namespace kiln::test
