#include "tests/segments/arguments_test.h"

#include <cmath>

namespace kiln::test {
namespace {

using jagged::AttentionArgs;

class AttentionArguments : public JaggedArgumentsTest<AttentionArgs> {
 protected:
  AttentionArguments()
      : JaggedArgumentsTest("jagged_attention", jagged::attention, jagged::attention_backward) {}

  const AttentionArgs attention = {.query = ragged({10, 4, 8}),
                                   .key = ragged({10, 2, 8}),
                                   .value = ragged({10, 2, 16}),
                                   .grad_output = ragged({10, 4, 16}),
                                   .out = ragged({10, 4, 16})};
};

TEST_F(AttentionArguments, ShapesMustAgree) {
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

TEST_F(AttentionArguments, OptionsAreChecked) {
  using A = AttentionArgs;
  expect_of(attention, &A::window_left, -1, "window_left is -1, but must be at least 0");
  expect_of(attention, &A::dropout_p, 1.5F, "dropout_p is 1.5");
  expect_of(attention, &A::scale, NAN, "scale is nan");
  expect_of(attention, &A::random_state, tensor(kInt64, {3}), "random_state has shape [3]");
  A silu = attention;
  silu.activation = jagged::Activation::kSilu;
  expect_of(silu, &A::lse, ragged({10, 4}, kFloat32), "only a softmax has lse");
}

TEST_F(AttentionArguments, ModsMustSuitTheirCaptures) {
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
