// The views of JaggedTensor, which change descriptions alone.
#include "tests/ops/arguments_test.h"

namespace kiln::test {
namespace {

class JaggedViews : public ArgumentsTest {
 protected:
  static constexpr std::int64_t kRagged = JaggedTensor::kRagged;

  // `start` counts elements from that of x.
  void expect_view(const JaggedTensor& view, const Shape& shape, const Shape& strides,
                   std::int64_t start = 0) const {
    const DLTensor& values = view.values().dlpack();
    EXPECT_EQ(view.shape(), shape);
    EXPECT_EQ(Shape(values.strides, values.strides + values.ndim), strides);
    EXPECT_EQ(static_cast<float*>(values.data) - static_cast<float*>(x.values().dlpack().data),
              start);
  }

  static void expect_refused(const std::function<void()>& view, const std::string& message) {
    expect_refusal(view, "JaggedTensor", message);
  }

  const JaggedTensor x{tensor(kFloat32, {10, 4, 6}), tensor(kInt32, {4}), tensor(kInt64, {3})};
};

TEST_F(JaggedViews, TheRaggedAxisFollowsEveryChange) {
  expect_view(x, {3, kRagged, 4, 6}, {24, 6, 1});
  expect_view(x.transpose(1, -2), {3, 4, kRagged, 6}, {6, 24, 1});
  expect_view(x.permute({0, 3, 2, 1}), {3, 6, 4, kRagged}, {1, 6, 24});
  expect_view(x.unsqueeze(1).expand(1, 5), {3, 5, kRagged, 4, 6}, {0, 24, 6, 1});
  expect_view(x.unsqueeze(-1).squeeze(4).squeeze(2), {3, kRagged, 4, 6}, {24, 6, 1});
  expect_view(x.transpose(1, 2).select(1, -1), {3, kRagged, 6}, {24, 1}, 18);
  expect_view(x.narrow(3, 2, 3), {3, kRagged, 4, 3}, {24, 6, 1}, 2);
  expect_view(x.flatten(2, 3), {3, kRagged, 24}, {24, 1});
  expect_view(x.permute({0, 2, 3, 1}).flatten(1, 2), {3, 24, kRagged}, {1, 24});
  expect_view(x.transpose(1, 2).unflatten(1, {2, 2}), {3, 2, 2, kRagged, 6}, {12, 6, 24, 1});
}

TEST_F(JaggedViews, APartOfTheBatchSharesTheValues) {
  const JaggedTensor part = x.narrow(0, 1, 2);
  expect_view(part, {2, kRagged, 4, 6}, {24, 6, 1});
  EXPECT_EQ(part.offsets().dlpack().data,
            static_cast<std::int32_t*>(x.offsets().dlpack().data) + 1);
  EXPECT_EQ(part.lengths()->dlpack().data,
            static_cast<std::int64_t*>(x.lengths()->dlpack().data) + 1);
  const Tensor segment = x.rows(2, 5);
  EXPECT_EQ(segment.dlpack().data, static_cast<float*>(x.values().dlpack().data) + 48);
  EXPECT_EQ(segment.dlpack().shape[0], 5);
}

TEST_F(JaggedViews, WhatIsNotAViewIsRefused) {
  expect_refused([&] { x.transpose(0, 2); }, "the batch axis cannot move");
  expect_refused([&] { x.permute({0, 1, 1, 2}); }, "each axis once");
  expect_refused([&] { x.select(1, 0); }, "needs a regular axis");
  expect_refused([&] { x.select(4, 0); }, "no such axis");
  expect_refused([&] { x.narrow(2, 3, 2); }, "must lie within its axis");
  expect_refused([&] { x.narrow(0, 2, 2); }, "must lie within its axis");
  expect_refused([&] { x.expand(2, 8); }, "only an axis of extent 1");
  expect_refused([&] { x.transpose(2, 3).flatten(2, 3); }, "the strides do not allow");
  expect_refused([&] { x.transpose(1, 2).flatten(1, 3); }, "a run of regular axes");
  expect_refused([&] { x.unflatten(3, {4, 2}); }, "must multiply to");
  expect_refused([&] { JaggedTensor(x.values(), x.offsets(), x.offsets()); }, "one element fewer");
}

}  // namespace
}  // namespace kiln::test
