#include "tests/segments/arguments_test.h"

namespace kiln::test {
namespace {

using jagged::MatmulArgs;

class MatmulArguments : public JaggedArgumentsTest<MatmulArgs> {
 protected:
  MatmulArguments()
      : JaggedArgumentsTest("jagged_matmul", jagged::matmul, jagged::matmul_backward) {}

  const MatmulArgs product = {.input = ragged({10, 8}),
                              .other = tensor(kBFloat16, {3, 8, 16}),
                              .grad_output = ragged({10, 16}),
                              .out = ragged({10, 16})};
};

TEST_F(MatmulArguments, ShapesMustAgree) {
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

}  // namespace
}  // namespace kiln::test
