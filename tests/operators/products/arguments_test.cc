#include "tests/operators/arguments_test.h"

#include <cmath>

namespace kiln::test {
namespace {

using jagged::AttentionArgs;
using jagged::MatmulArgs;

class ProductArguments : public ArgumentsTest {
 protected:
  const JaggedTensor& ragged(const Shape& shape, DLDataType dtype = kBFloat16, int ragged_dim = 1) {
    return views_.emplace_back(tensor(dtype, shape), offsets, TensorRef(), ragged_dim);
  }

  const JaggedTensor& with_other_offsets(const Shape& shape, std::int64_t segments = 3) {
    return views_.emplace_back(tensor(kBFloat16, shape), tensor(kInt64, {segments + 1}));
  }

  void expect_of(const MatmulArgs& args, const std::string& message, bool backward = false) {
    const auto call = backward ? jagged::matmul_backward : jagged::matmul;
    expect_refusal([&] { call(runtime, args, {}); }, "jagged_matmul", message);
  }

  void expect_of(const AttentionArgs& args, const std::string& message, bool backward = false) {
    const auto call = backward ? jagged::attention_backward : jagged::attention;
    expect_refusal([&] { call(runtime, args, {}); }, "jagged_attention", message);
  }

  template <class Args, class Field, class Value>
  void expect_of(Args args, Field Args::* field, const Value& value, const std::string& message,
                 bool backward = false) {
    args.*field = value;
    expect_of(args, message, backward);
  }

 private:
  std::list<JaggedTensor> views_;

 protected:
  const Tensor& offsets = tensor(kInt64, {4});
  const MatmulArgs product = {.input = ragged({10, 8}),
                              .other = tensor(kBFloat16, {3, 8, 16}),
                              .grad_output = ragged({10, 16}),
                              .out = ragged({10, 16})};
  const AttentionArgs attention = {.query = ragged({10, 4, 8}),
                                   .key = ragged({10, 2, 8}),
                                   .value = ragged({10, 2, 16}),
                                   .grad_output = ragged({10, 4, 16}),
                                   .out = ragged({10, 4, 16})};
};

TEST_F(ProductArguments, AProductsShapesMustAgree) {
  using A = MatmulArgs;
  expect_of(product, kAccepted);
  expect_of(product, &A::input, tensor(kBFloat16, {3, 10, 8}), "input or other must be jagged");
  expect_of(product, &A::other, tensor(kBFloat16, {8}), "end in the two axes of a matrix");
  expect_of(product, &A::other, tensor(kFloat16, {8, 16}), "other has dtype fp16");
  expect_of(product, &A::other, tensor(kBFloat16, {7, 16}),
            "extent 8 along the axis that is contracted");
  expect_of(product, &A::other, tensor(kBFloat16, {2, 8, 16}),
            "extent 1 or 3 where it meets axis 0");
  expect_of(product, &A::other, ragged({8, 10}, kBFloat16, 2), "meets the input's ragged one");
  expect_of(product, &A::transpose_input, true, "be jagged, as the ragged axis is contracted");
  expect_of(product, &A::out, ragged({10, 8}), "have shape [3, j, 16]");
  expect_of(product, &A::out, with_other_offsets({10, 16}), "the very offsets and lengths");
  expect_of(product, &A::bias, tensor(kBFloat16, {8}), "bias has shape [8]");
  expect_of(product, &A::input, ragged({1'000'000'001, 8}), "at most 10^9 rows");
  expect_of(product, "a gradient to write must be given", /*backward=*/true);
  expect_of(product, &A::grad_other, product.other, "overlap", /*backward=*/true);
}

TEST_F(ProductArguments, AttentionsShapesMustAgree) {
  using A = AttentionArgs;
  expect_of(attention, kAccepted);
  expect_of(attention, &A::key, tensor(kBFloat16, {3, 10, 2, 8}),
            "key is dense, but must be jagged");
  expect_of(attention, &A::key, ragged({10, 2, 8}, kFloat16), "key has dtype fp16");
  expect_of(attention, &A::key, ragged({10, 2, 16}), "have a last extent of 8");
  expect_of(attention, &A::key, ragged({10, 8}), "have an axis of heads, like query");
  expect_of(attention, &A::query, ragged({10, 3, 8}), "divides the query's 3");
  expect_of(attention, &A::query, with_other_offsets({10, 4, 8}, 5), "the query's 5 segments");
  expect_of(attention, &A::value, ragged({10, 2, 257}), "a last extent from 1 to 256");
  expect_of(attention, &A::value, with_other_offsets({10, 2, 16}), "the very offsets and lengths");
  expect_of(attention, &A::lse, ragged({10, 2}, kFloat32), "have 4 heads, like query");
  expect_of(attention, &A::out, JaggedRef(), "out must be given");
  expect_of(attention, "statistics must be given", /*backward=*/true);
}

TEST_F(ProductArguments, AttentionsOptionsAreChecked) {
  using A = AttentionArgs;
  expect_of(attention, &A::window_left, -1, "window_left is -1, but must be at least 0");
  expect_of(attention, &A::dropout_p, 1.5F, "dropout_p is 1.5");
  expect_of(attention, &A::scale, NAN, "scale is nan");
  expect_of(attention, &A::random_state, tensor(kInt64, {3}), "random_state has shape [3]");
  A silu = attention;
  silu.activation = jagged::Activation::kSilu;
  expect_of(silu, &A::lse, ragged({10, 4}, kFloat32), "only a softmax has lse");
}

TEST_F(ProductArguments, ModsMustSuitTheirCaptures) {
  using A = AttentionArgs;
  A flex = attention;
  flex.score_mod = "score + table[head, q_idx]";
  flex.captures = {{"table", tensor(kFloat32, {4, 10})}};
  expect_of(flex, kAccepted);
  expect_of(flex, &A::mask_mod, "score > 0", "mask_mod: it cannot read score");
  expect_of(flex, &A::mask_mod, "q_id > 0", "unknown name 'q_id'; the nearest is 'q_idx'");
  expect_of(flex, &A::score_mod, "sum(score) + table[0, 0]",
            "score_mod: it cannot have a reduction");
  expect_of(flex, &A::score_mod, "table[head]", "an axis for each of its 1 subscripts");
  expect_of(flex, &A::score_mod, "score * table", "have one element");
  using Operands = std::vector<jagged::Operand>;
  expect_of(flex, &A::captures, Operands{{"table", ragged({10})}},
            "table is jagged, but must be dense");
  expect_of(flex, &A::captures, Operands{{"table", 1.0}}, "table is a number");
  expect_of(flex, &A::captures, Operands(9, {"n", 1}), "at most 8");
}

}  // namespace
}  // namespace kiln::test
