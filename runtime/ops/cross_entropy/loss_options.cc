#include "runtime/ops/cross_entropy/loss_options.h"

#include <algorithm>

#include "runtime/support/reject.h"

namespace kiln::runtime {

const DLTensor* LossOptions::like_the_loss(const char* name, TensorSet& tensors,
                                           Shape leading) const {
  const Shape shape = reduction == KILN_REDUCTION_NONE ? leading : Shape();
  return tensors.output(name, DType::kFloat32, {shape.begin(), shape.end()});
}

int LossOptions::checked_top_k() const {
  if (*top_k < 0 || *top_k > device::kMaxTopK)
    reject("top_k is {}, but must be from 0 to {}", *top_k, device::kMaxTopK);
  return *top_k;
}

std::int64_t example_rows(const codegen::Settings& problem) {
  std::int64_t rows = 8192;
  if (problem.contains("rows")) codegen::parse("rows", problem.at("rows"), rows);
  return rows;
}

void complete_example(const codegen::CrossEntropyProblem& problem, std::int64_t rows,
                      Example& example) {
  using enum RandomInput::Distribution;
  if (problem.class_start) reject("an example has all the classes, so it takes no class_start");
  const std::int64_t classes = problem.classes;
  const auto limit = static_cast<double>(classes);
  example.inputs.push_back(
      is_index(problem.target)
          ? RandomInput{"target", problem.target, {rows}, kUniform, limit}
          : RandomInput{"target", problem.target, {rows, classes}, kUniform, 2 / limit});
  example.inputs.push_back({"weight", problem.weight, {classes}, kUniform, 2});
  example.inputs.push_back(
      {"given_classes", problem.given_classes, {rows, kExampleGivenClasses}, kUniform, limit});
  std::erase_if(example.inputs,
                [](const RandomInput& input) { return input.dtype == DType::kNone; });

  const auto when = [](codegen::Passed passed, auto value) {
    return passed ? std::optional(value) : std::nullopt;
  };
  LossOptions options;
  options.reduction = static_cast<kiln_reduction>(problem.reduction);
  options.label_smoothing = when(problem.label_smoothing, 0.1F);
  options.softcap = when(problem.softcap, 30.0F);
  options.temperature = when(problem.temperature, 0.7F);
  options.z_loss = when(problem.z_loss, 1e-4F);
  options.valid_classes = when(problem.valid_classes, classes);
  options.divisor = when(problem.divisor, static_cast<float>(rows));
  options.batch_invariant = problem.batch_invariant;
  options.grad = problem.grad;
  options.statistics = problem.target == DType::kNone;
  options.backward = problem.backward;
  options.entropy = problem.entropy;
  options.argmax = problem.argmax;
  options.rank = problem.rank;
  options.top_k = when(problem.top_k, std::min(20, problem.classes));
  example.options = codegen::settings_of(options);
  if (options.backward) {
    options.grad = options.backward = false;
    options.statistics = true;
    example.earlier_options = codegen::settings_of(options);
  }
}

}  // namespace kiln::runtime
