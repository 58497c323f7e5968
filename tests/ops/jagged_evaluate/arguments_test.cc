#include "tests/ops/arguments_test.h"

namespace kiln::test {
namespace {

using jagged::Normalizer;
using jagged::Reducer;

class JaggedArguments : public ArgumentsTest {
 protected:
  const JaggedTensor& ragged(DLDataType dtype, const Shape& shape, int ragged_dim = 1) {
    return views_.emplace_back(tensor(dtype, shape), offsets, TensorRef(), ragged_dim);
  }

  void expect_of(const jagged::EvaluateArgs& args, const std::string& message) {
    expect_refusal([&] { jagged::evaluate(runtime, args); }, "jagged_evaluate", message);
  }
  void expect_of(const jagged::ReduceArgs& args, const std::string& message) {
    expect_refusal([&] { jagged::reduce(runtime, args); }, "jagged_reduce", message);
  }
  void expect_of(const jagged::NormalizeArgs& args, const std::string& message) {
    expect_refusal([&] { jagged::normalize(runtime, args); }, "jagged_normalize", message);
  }

  void expect_of_text(const std::string& expression, const std::string& message) {
    SCOPED_TRACE(expression.substr(0, 80));
    expect_of(jagged::EvaluateArgs{.expression = expression.c_str(),
                                   .inputs = {{"x", x},
                                              {"ids", ragged(kInt32, {10, 1})},
                                              {"table", tensor(kFloat32, {1, 8})},
                                              {"n", 2}},
                                   .outputs = {{"out", out}}},
              message);
  }

 private:
  std::list<JaggedTensor> views_;

 protected:
  const Tensor& offsets = tensor(kInt64, {4});
  const JaggedTensor& x = ragged(kFloat32, {10, 8});
  const JaggedTensor& out = ragged(kFloat32, {10, 8});
};

std::string repeated(const std::string& text, int times) {
  std::string all;
  for (int i = 0; i < times; ++i) all += text;
  return all;
}

TEST_F(JaggedArguments, ABadExpressionIsRefusedWithItsPlace) {
  expect_of_text("t = table[ids]; t * x + n;", kAccepted);
  expect_of_text("", "at character 1: found the end where a value must be");
  expect_of_text("x + ", "at character 5: found the end where a value must be");
  expect_of_text("(x", "found the end where ')' must be");
  expect_of_text("x x", "at character 3: found 'x' where an operator");
  expect_of_text("x + \x01", "found the byte 0x01");
  expect_of_text("x; asm(\"trap;\")", "found '\"' where a value must be");
  expect_of_text("idz", "unknown name 'idz'; the nearest is 'ids'");
  expect_of_text("sigmod(x)", "unknown function 'sigmod'; the nearest is 'sigmoid'");
  expect_of_text("_chain(x, x)", "unknown function '_chain'");
  expect_of_text("exp(x, x)", "exp is given 2 operands, but takes 1");
  expect_of_text("2x", "a number is '2x'");
  expect_of_text("99999999999999999999", "fits 64 bits");
  expect_of_text("x & 1", "& takes no floats");
  expect_of_text("0 < x < 1", "comparisons cannot be chained");
  expect_of_text("table[x]", "a subscript of table is not an integer");
  expect_of_text("table[ids] + table", "table has subscripts elsewhere");
  expect_of_text("n[0]", "n is a number, and cannot have subscripts");
  expect_of_text("table[0, 0, 0]", "must have an axis for each of its 3 subscripts");
  expect_of_text("x[0]", "must have subscripts as far as its ragged axis");
  expect_of_text("length(table)", "length takes the name of a jagged tensor");
  expect_of_text("x = 1", "x cannot be assigned to");
  expect_of_text("t = 1", "does not assign to the output out");
  expect_of_text("out = 1; out = 2", "out is assigned to twice");
  expect_of_text("out = out", "out is an output, and has no value to read");
  expect_of_text("sum(x)", "has a reduction, which needs dims");
  expect_of_text("sum(x - mean(x))", "a reduction cannot take the result of another");
  expect_of_text("derivative(softmax(x), x)", "cannot pass through a reduction");
  expect_of_text("derivative(x, ids)", "by an operand that is a float");
}

TEST_F(JaggedArguments, AnExpressionPastALimitIsRefused) {
  expect_of_text(repeated("x+", 1 << 20) + "x", "more than 4096 bytes");
  expect_of_text(repeated("(", 2000) + "x", "nests more than 64 deep");
  expect_of_text(repeated("-", 2000) + "x", "nests more than 64 deep");
  expect_of_text(repeated("x+", 2000) + "x", "more than 1024 operations");
  expect_of_text(repeated("derivative(", 30) + "gelu(tan(x))" + repeated(", x)", 30),
                 "more than 1024 operations");
  expect_of({.expression = "x",
             .inputs = std::vector<jagged::Operand>(40, {"x", x}),
             .outputs = {{"out", out}}},
            "there are 40 inputs, but may be at most 16");
}

TEST_F(JaggedArguments, OperandsMustHaveNamesAndShapesThatAgree) {
  const auto expect_beside = [&](const jagged::Operand& operand, const std::string& message) {
    expect_of({.expression = "x", .inputs = {{"x", x}, operand}, .outputs = {{"out", out}}},
              message);
  };
  expect_beside({"a", tensor(kFloat16, {3, 1, 8})}, kAccepted);
  expect_beside({"a b", 1}, "an operand's name is 'a b'");
  expect_beside({"x", 1}, "an operand's name is 'x'");
  expect_beside({"position", 1}, "an operand's name is 'position'");
  expect_beside({"a", JaggedRef()}, "a must be either a tensor or a number");
  expect_beside(
      {"a", tensor(kFloat32, {7})},
      "a has shape [7], but must agree with the other operands, which have extent 8 along axis 2");
  expect_beside({"a", tensor(kFloat32, {2, 1, 8})}, "extent 3 along axis 0");
  expect_beside({"a", tensor(kFloat32, {1, 3, 1, 8})}, "must have at most 3 dimensions");
  expect_beside({"a", ragged(kFloat32, {10})},
                "a has shape [3, j], but must have 3 dimensions, with axis 1 ragged");
  expect_beside({"a", ragged(kFloat32, {8, 10}, 2)}, "with axis 1 ragged");
  expect_beside({"a", tensor({kDLFloat, 64, 1}, {8})}, "a has dtype fp64");
}

TEST_F(JaggedArguments, OutputsMustBeWholeOrResults) {
  const auto expect_into = [&](JaggedRef output, const char* expression, const jagged::Dims& dims,
                               const std::string& message) {
    expect_of({.expression = expression,
               .inputs = {{"x", x}},
               .dims = dims,
               .outputs = {{"out", output}}},
              message);
  };
  expect_into(x, "x", {}, kAccepted);
  expect_into(x, "x[batch, 0]", {}, "out overlaps x");
  expect_into(ragged(kFloat32, {10, 1}), "x", {},
              "out has shape [3, j, 1], but must have shape [3, j, 8]");
  expect_into(tensor(kFloat32, {3, 8}), "x", {1},
              "out has the shape of a reduction's result, but its value varies");
  expect_into(tensor(kFloat32, {3, 2, 8}), "sum(x)", {1}, "with dims left out or of extent 1");
  expect_into(tensor(kBFloat16, {3, 8}), "out[batch] += x", {},
              "must be fp32, int32 or int64 to be added to");
  const JaggedTensor elsewhere(tensor(kFloat32, {10, 8}), tensor(kInt64, {4}));
  expect_of({.expression = "a = x; b = x",
             .inputs = {{"x", x}},
             .outputs = {{"a", out}, {"b", elsewhere}}},
            "b must have the very offsets and lengths that a has");
}

TEST_F(JaggedArguments, AStructureMustBeWellFormed) {
  const auto expect_structure = [&](const Tensor& starts, const DLTensor* lengths, int ragged_dim,
                                    const std::string& message) {
    expect_refusal(
        [&] {
          jagged::validate(runtime, kiln_jagged_tensor{&x.values().dlpack(), &starts.dlpack(),
                                                       lengths, ragged_dim});
        },
        "jagged_validate", message);
  };
  expect_structure(offsets, &tensor(kInt32, {3}).dlpack(), 2, kAccepted);
  expect_structure(tensor(kFloat32, {4}), nullptr, 1,
                   "offsets has dtype fp32, but must be int32 or int64");
  expect_structure(tensor(kInt64, {0}), nullptr, 1, "input: offsets has shape [0]");
  expect_structure(tensor(kInt64, {4}, {2}), nullptr, 1, "must be contiguous");
  expect_structure(offsets, &tensor(kInt64, {4}).dlpack(), 1,
                   "lengths has shape [4], but must have shape [3]");
  expect_structure(offsets, nullptr, 3, "ragged_dim is 3, but must be from 1 to 2");
  expect_structure(at(64, kInt64, {4}, {}, kHost), nullptr, 1, "offsets is on the host");
}

TEST_F(JaggedArguments, ReductionsAndNormsCheckTheirOwn) {
  using Reduce = jagged::ReduceArgs;
  using Normalize = jagged::NormalizeArgs;
  const Tensor& sums = tensor(kFloat32, {3, 8});
  expect_of(Reduce{.input = x, .dims = {-2}, .out = sums}, kAccepted);
  expect_of(Reduce{.input = x, .dims = {1}}, "out must be given");
  expect_of(Reduce{.input = x, .dims = {3}, .out = sums},
            "dims has 3, but the tensors have 3 dimensions");
  expect_of(Reduce{.input = x, .dims = {1, -2}, .out = sums}, "dims has axis 1 twice");
  expect_of(Reduce{.input = x, .dims = {0}, .out = sums}, "must have the ragged axis 1 too");
  expect_of(Reduce{.input = x, .dims = {2}, .out = tensor(kFloat32, {3, 10})},
            "out has shape [3, 10]");
  expect_of(Reduce{.input = x, .dims = {1}, .out = sums, .indices = tensor(kInt64, {3, 8})},
            "only a minimum or a maximum");
  expect_of(Normalize{.input = x, .out = out}, "dims must be given");
  expect_of(Normalize{.input = ragged(kInt32, {10, 8}), .dims = {1}, .out = out},
            "input has dtype int32");
  expect_of(Normalize{.input = x, .dims = {1}, .eps = 1, .out = out}, "only a norm has");
  expect_of(Normalize{.input = x, .op = Normalizer::kRmsNorm, .dims = {2}, .eps = -1, .out = out},
            "eps is -1");
  expect_of(Normalize{.input = x,
                      .op = Normalizer::kLayerNorm,
                      .dims = {1, 2},
                      .weight = tensor(kFloat32, {10, 8}),
                      .out = out},
            "weight has shape [10, 8], but must have shape [8]");
  expect_refusal([&] { jagged::reduce_backward(runtime, {.input = x, .op = Reducer::kAny}); },
                 "jagged_reduce_backward", "any and all have no gradient");
}

TEST_F(JaggedArguments, SoDoCopiesAndLosses) {
  expect_refusal(
      [&] {
        jagged::copy(
            runtime,
            {.input = ragged(kInt64, {10}), .padding = 0.5, .out = tensor(kInt64, {3, 4})});
      },
      "jagged_copy", "padding is 0.5, but must be a whole number");
  const auto expect_loss = [&](const jagged::LossArgs& args, const std::string& message) {
    expect_refusal([&] { jagged::loss(runtime, args); }, "jagged_loss", message);
  };
  const Tensor& target = tensor(kInt64, {10});
  const CrossEntropyArgs loss{.logits = x.values(), .target = target};
  expect_loss({.loss = loss}, "offsets must be given");
  expect_loss({.loss = loss, .offsets = offsets, .shift = -1}, "shift is -1");
  expect_loss({.loss = loss, .offsets = offsets, .segment_loss = tensor(kFloat32, {3})},
              "need the reduction none");
  expect_loss({.loss = LinearCrossEntropyArgs{.target = target, .shift = 1}, .offsets = offsets},
              "would cross segments");
}

}  // namespace
}  // namespace kiln::test
