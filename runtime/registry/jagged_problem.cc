#include "runtime/registry/jagged_problem.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <random>

#include "codegen/expression/lexer.h"
#include "runtime/ops/jagged/evaluation.h"

namespace kiln::runtime {
namespace {

using Distribution = RandomInput::Distribution;
using Extents = NamedTensors::Extents;

// Tensors with no memory, which are all that a plan needs.
class Descriptions : public NamedTensors {
 public:
  const DLTensor* input(const std::string& name) override {
    const auto found = tensors_.find(name);
    return found != tensors_.end() ? &found->second.view : nullptr;
  }

  const DLTensor* output(const std::string& name, DType dtype, const Extents& shape) override {
    Description& tensor = tensors_[name];
    tensor.shape = shape;
    tensor.view = {nullptr,
                   {kDLCPU, 0},
                   static_cast<int>(shape.size()),
                   to_dlpack(dtype),
                   tensor.shape.data(),
                   nullptr,
                   0};
    return &tensor.view;
  }

  const DLTensor* scratch(const std::string& name, DType dtype, const Extents& shape) override {
    return output(name, dtype, shape);
  }

  Extents integers_in(const Tensor& /*tensor*/) override { return {0, 2}; }

 private:
  struct Description {
    Extents shape;
    DLTensor view;
  };

  std::map<std::string, Description> tensors_;
};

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
  codegen::require(
      problem.rows >= 2 && problem.segments >= 1 && problem.largest >= 0 && problem.largest <= 100,
      "rows must be at least 2, segments at least 1, and largest from 0 to 100");
  const DType dtype = problem.dtype.dtype;
  std::vector<RandomInput> inputs = {
      {"offsets", DType::kInt64, {problem.segments + std::int64_t{1}}, Distribution::kGiven, 0}};
  const auto add = [&](const char* name, DType type, const Extents& shape) {
    if (type != DType::kNone) inputs.push_back({name, type, shape, Distribution::kNormal, 1});
  };
  add("values", dtype, {problem.rows, problem.width});
  add("weight", problem.weight, {problem.width});
  add("bias", problem.bias, {problem.width});
  if (problem.choices.op->family != JaggedFamily::kPointwise) return inputs;
  const std::string& expression = problem.choices.expression;
  if (mentions(expression, "other")) add("other", dtype, {problem.rows, problem.width});
  if (mentions(expression, "a")) add("a", dtype, {problem.segments, 1, problem.width});
  if (mentions(expression, "b")) add("b", dtype, {problem.width});
  return inputs;
}

// Lengths in the proportions of exp(N(5, 1)) clamped to 1..4096, as of users' histories.
Extents offsets_for(const JaggedProblem& problem) {
  std::mt19937 random(1);
  std::lognormal_distribution<double> length(5, 1);
  std::vector<double> shares(problem.segments);
  for (double& share : shares) share = std::clamp(length(random), 1.0, 4096.0);
  const double scale = (100 - problem.largest) / std::reduce(shares.begin(), shares.end());
  for (double& share : shares) share *= scale;
  shares[shares.size() / 2] += problem.largest;
  Extents offsets = {0};
  for (double percent = 0; const double share : shares)
    offsets.push_back(std::llround((percent += share) / 100 * static_cast<double>(problem.rows)));
  offsets.back() = problem.rows;
  return offsets;
}

}  // namespace

std::vector<codegen::EvaluateProblem> JaggedProblem::expressions() const {
  Descriptions tensors;
  for (const RandomInput& input : inputs_of(*this))
    tensors.output(input.name, input.dtype, input.shape);
  const JaggedCalls calls({choices}, tensors);
  std::vector<codegen::EvaluateProblem> problems;
  for (const Requests& requests : calls.all()) {
    for (const Request& request : requests) {
      const codegen::EvaluateProblem problem = Evaluation(request).problem();
      problems.push_back(aligned ? problem : problem.fallback());
    }
  }
  return problems;
}

codegen::Plan JaggedProblem::plan(const codegen::DeviceProfile& profile,
                                  const codegen::Settings& overrides) const {
  codegen::Plan all;
  for (const codegen::EvaluateProblem& problem : expressions()) {
    const codegen::Plan plan = problem.plan(profile, overrides);
    if (all.launches.empty()) all.config = plan.config;
    all.launches.push_back(plan.launches.front());
  }
  return all;
}

Example JaggedProblem::example() const {
  codegen::require(aligned && dtype.dtype != DType::kBool,
                   "an example is aligned, and is not a mask");
  Example example{inputs_of(*this), codegen::settings_of(choices), {}, {}};
  example.inputs.front().elements = offsets_for(*this);
  return example;
}

}  // namespace kiln::runtime
