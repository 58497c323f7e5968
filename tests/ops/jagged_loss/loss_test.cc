// The losses on jagged input, against the reference on each segment alone.
#include <cmath>
#include <numeric>

#include "tests/ops/cross_entropy/reference.h"
#include "tests/segments/batch.h"

namespace kiln::test {
namespace {

constexpr DType kFloat = DType::kFloat32;
constexpr std::int64_t kClasses = 8;

class JaggedLoss : public JaggedTest {
 protected:
  void SetUp() override {
    JaggedTest::SetUp();
    if (IsSkipped()) return;
    const Segments logits = random(structure, kClasses);
    Segments targets = random(structure, 1);
    Segments gradients;
    for (std::size_t b = 0; b < targets.size(); ++b) {
      for (double& target : targets[b]) target = generator() % kClasses;
      const std::int64_t rows = std::max<std::int64_t>(structure.lengths[b] - 1, 0);
      gradients.emplace_back();
      sums.push_back(0);
      if (rows > 0) {
        const auto alone =
            reference::cross_entropy({.rows = static_cast<std::size_t>(rows),
                                      .classes = kClasses,
                                      .logits = {logits[b].begin(), logits[b].end() - kClasses},
                                      .target = {targets[b].begin() + 1, targets[b].end()},
                                      .grad_output = Values(rows, upstream[b]),
                                      .mean = false});
        gradients.back() = alone.grad;
        sums.back() = std::reduce(alone.row_loss.begin(), alone.row_loss.end());
      }
      gradients.back().resize(logits[b].size());
    }
    expected_gradient = structure.pack(gradients, kClasses, 0);
    input = &jagged(structure, kFloat, {kClasses}, logits);
    target = &dense(DType::kInt32, {structure.rows}, structure.pack(targets, 1, 1e9));
    gradient = &dense(kFloat, {structure.rows, kClasses});
    args = {.offsets = input->offsets(),
            .lengths = *input->lengths(),
            .shift = 1,
            .grad_segment_loss = dense(kFloat, {4}, upstream),
            .segment_loss = dense(kFloat, {4})};
  }

  void expect_results() const {
    expect_values(*args.segment_loss.get(), sums, 2e-5);
    expect_values(*gradient, expected_gradient, 2e-6);
  }

  const Structure structure = Structure::of({4, 0, 1, 9}, true, true);
  const Values upstream = {2, 5, 7, -1};
  Values sums;
  Values expected_gradient;
  const JaggedTensor* input = nullptr;
  const DLTensor* target = nullptr;
  const DLTensor* gradient = nullptr;
  jagged::LossArgs args;
};

TEST_F(JaggedLoss, CrossEntropyShiftsAndSumsWithinSegments) {
  CrossEntropyArgs loss{.logits = input->values(),
                        .target = target,
                        .reduction = Reduction::kNone,
                        .statistics = dense(kFloat, {structure.rows, 2})};
  args.loss = loss;
  const std::size_t bytes = jagged::workspace_bytes(runtime, args).minimum;
  const DLTensor& workspace = dense(kFloat, {static_cast<std::int64_t>(bytes / 4)});
  jagged::LossArgs forward = args;
  forward.grad_segment_loss = {};
  jagged::loss(runtime, forward,
               {.workspace = static_cast<char*>(workspace.data) + workspace.byte_offset,
                .workspace_bytes = bytes});
  loss.grad_logits = gradient;
  args.loss = loss;
  jagged::loss_backward(runtime, args);
  expect_results();
}

TEST_F(JaggedLoss, AMeanCountsOnlyRowsThatHaveATarget) {
  const DLTensor& mean = dense(kFloat, {});
  jagged::loss(runtime,
               {.loss = CrossEntropyArgs{.logits = input->values(), .target = target, .loss = mean},
                .offsets = args.offsets,
                .lengths = args.lengths,
                .shift = 1});
  expect_values(mean, {(sums[0] + sums[3]) / 11}, 2e-6);
}

TEST_F(JaggedLoss, NothingInAHoleReachesAnOutput) {
  const DLTensor& lse = dense(kFloat, {structure.rows});
  const DLTensor& entropy = dense(kFloat, {structure.rows});
  const DLTensor& top_classes = dense(DType::kInt64, {structure.rows, 2});
  const DLTensor& top_log_probs = dense(kFloat, {structure.rows, 2});
  jagged::loss(runtime, {.loss = CrossEntropyArgs{.logits = input->values(),
                                                  .target = target,
                                                  .loss = dense(kFloat, {}),
                                                  .lse = lse,
                                                  .entropy = entropy,
                                                  .top_classes = top_classes,
                                                  .top_log_probs = top_log_probs},
                         .offsets = args.offsets,
                         .lengths = args.lengths});
  Segments ones;
  for (const std::int64_t length : structure.lengths) ones.emplace_back(length, 1);
  const Values counts = structure.pack(ones, 1, 0);
  for (std::size_t row = 0; row < counts.size(); ++row) {
    EXPECT_EQ(values(lse)[row] == 0, counts[row] == 0) << row;
    EXPECT_EQ(values(entropy)[row] == 0, counts[row] == 0) << row;
    EXPECT_EQ(values(top_classes)[2 * row + 1] == -1, counts[row] == 0) << row;
    EXPECT_EQ(values(top_log_probs)[2 * row + 1] == 0, counts[row] == 0) << row;
  }
}

TEST_F(JaggedLoss, ABadLengthMakesTheMeanNan) {
  const DLTensor& mean = dense(kFloat, {});
  jagged::loss(runtime,
               {.loss = CrossEntropyArgs{.logits = input->values(), .target = target, .loss = mean},
                .offsets = args.offsets,
                .lengths = integers({99, 0, 1, 9})});
  expect_fault("segment 0 has the length 99");
  EXPECT_TRUE(std::isnan(values(mean)[0]));
}

TEST_F(JaggedLoss, LinearCrossEntropyShiftsAndSumsWithinSegments) {
  Values identity(kClasses * kClasses);
  for (std::int64_t i = 0; i < kClasses; ++i) identity[i * (kClasses + 1)] = 1;
  args.loss = LinearCrossEntropyArgs{.input = input->values(),
                                     .linear_weight = dense(kFloat, {kClasses, kClasses}, identity),
                                     .target = target,
                                     .reduction = Reduction::kNone,
                                     .grad_input = gradient};
  jagged::loss(runtime, args);
  expect_results();
}

}  // namespace
}  // namespace kiln::test
