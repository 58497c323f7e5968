#include <stdexcept>
#include <string>

#include "codegen/expression/lexer.h"
#include "codegen/ops/jagged_evaluate/problem.h"
#include "tests/fuzz/fuzz.h"

using namespace kiln::codegen;

void fuzz(std::string_view input) {
  EvaluateProblem problem{
      std::string(input),
      "x:bf16 i:int32:dense s:fp32:number out:fp32:written top:int64:dense:written:reduced",
      {.scope = Scope::kSegment}};
  if (expression::count_subscripts(input, "t") > 0) problem.operands += " t:fp16:jagged_table";
  if (expression::count_subscripts(input, "u") > 0) problem.operands += " u:fp32:table:written";
  try {
    problem = problem.canonical();
  } catch (const std::invalid_argument&) {
    return;
  }
  // What is accepted needs no escapes in a manifest, and its spacing does not reach the source.
  require(problem.expression.find_first_of("\"\\\n") == std::string::npos);
  const auto source_of = [](const EvaluateProblem& accepted) {
    return emit_source(accepted.plan({}, {}).launches.front().kernel);
  };
  const std::string source = source_of(problem);
  problem.expression = input;
  require(source_of(problem) == source);
}
