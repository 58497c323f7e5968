#include "runtime/ops/jagged_evaluate/jagged_problem.h"

#include "codegen/expression/lexer.h"
#include "runtime/ops/jagged_evaluate/evaluation.h"

namespace kiln::runtime {
namespace {

using Distribution = RandomInput::Distribution;
using Extents = NamedTensors::Extents;

bool mentions(std::string_view expression, std::string_view name) {
  using codegen::expression::Token;
  for (codegen::expression::Lexer lexer(expression); lexer.peek().kind != Token::Kind::kEnd;) {
    if (lexer.next().text == name) return true;
  }
  return false;
}

// Without the offsets' elements.
std::vector<RandomInput> inputs_of(const JaggedProblem& problem) {
  codegen::require(problem.width >= 1, "width must be at least 1");
  codegen::require(problem.dtype.dtype != DType::kNone, "dtype must be given");
  const DType dtype = problem.dtype.dtype;
  std::vector<RandomInput> inputs = {problem.batch.offsets_to_describe()};
  const auto add = [&](const char* name, DType type, const Extents& shape) {
    if (type != DType::kNone) inputs.push_back({name, type, shape, Distribution::kNormal, 1});
  };
  add("values", dtype, {problem.batch.rows, problem.width});
  add("weight", problem.weight, {problem.width});
  add("bias", problem.bias, {problem.width});
  if (problem.choices.op->family != JaggedFamily::kPointwise) return inputs;
  const std::string& expression = problem.choices.expression;
  if (mentions(expression, "other")) add("other", dtype, {problem.batch.rows, problem.width});
  if (mentions(expression, "a")) add("a", dtype, {problem.batch.segments, 1, problem.width});
  if (mentions(expression, "b")) add("b", dtype, {problem.width});
  return inputs;
}

}  // namespace

JaggedProblem JaggedProblem::canonical() const {
  parts();
  return *this;
}

std::vector<codegen::AnyProblem> JaggedProblem::parts() const {
  Descriptions tensors(inputs_of(*this));
  const JaggedCalls calls({choices}, tensors);
  std::vector<codegen::AnyProblem> problems;
  for (const Requests& requests : calls.all()) {
    for (const codegen::AnyProblem& problem : inspect(requests).problems)
      problems.push_back(aligned ? problem : problem.fallback());
  }
  return problems;
}

Example JaggedProblem::example() const {
  codegen::require(aligned, "an example is aligned");
  Example example{inputs_of(*this), codegen::settings_of(choices), {}, {}};
  example.inputs.front() = batch.offsets();
  return example;
}

}  // namespace kiln::runtime
