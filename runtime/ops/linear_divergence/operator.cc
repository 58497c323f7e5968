#include <cmath>
#include <memory>

#include "codegen/ops/linear_divergence/problem.h"
#include "runtime/ops/cross_entropy/loss_options.h"
#include "runtime/ops/linear_cross_entropy/gradient_options.h"
#include "runtime/ops/linear_divergence/entry.h"
#include "runtime/ops/linear_divergence/options.h"
#include "runtime/support/reject.h"

namespace kiln::runtime {
namespace {

using codegen::Settings;
using Args = kiln_linear_divergence_args;
using Problem = codegen::LinearDivergenceProblem;

struct CallOptions : LinearDivergenceOptions {
  bool entropy = false;
  bool grad = false;
  GradientOptions gradients;
  std::optional<std::int64_t> workspace_bytes;

  template <class Self, class Visit>
  static void fields(Self& self, Visit&& visit) {
    LinearDivergenceOptions::fields(self, visit);
    visit("entropy", self.entropy, "write the student's entropy too");
    visit("grad", self.grad, "write the gradients too");
    GradientOptions::fields(self.gradients, visit);
    visit("workspace_bytes", self.workspace_bytes, "the most scratch memory to use");
  }
};

// Arguments, with all that they point to.
struct Bound {
  CallOptions options;
  Args args{};
};

void bind_tensors(TensorSet& tensors, const CallOptions& options, Args& args) {
  args.input = tensors.input("input");
  args.linear_weight = tensors.input("linear_weight");
  args.linear_bias = tensors.input("linear_bias");
  args.teacher_input = tensors.input("teacher_input");
  args.teacher_linear_weight = tensors.input("teacher_linear_weight");
  args.teacher_linear_bias = tensors.input("teacher_linear_bias");
  args.target = tensors.input("target");
  args.divisor.tensor = tensors.input("divisor");
  args.grad_output.tensor = tensors.input("grad_output");
  options.copy_to(args);

  const LinearShapes shapes({"input", args.input}, {"linear_weight", args.linear_weight}, nullptr,
                            args.shift);
  const std::vector slots(shapes.slot_shape().begin(), shapes.slot_shape().end());
  const bool is_reduced = options.reduction != KILN_REDUCTION_NONE;
  args.loss = tensors.output("loss", DType::kFloat32, is_reduced ? decltype(slots){} : slots);
  if (options.entropy) args.entropy = tensors.output("entropy", DType::kFloat32, slots);
  options.gradients.bind(tensors, shapes, options.grad, args);
}

void add_head(const std::string& prefix, const Problem::Head& head, std::int64_t rows,
              std::int64_t classes, Example& example) {
  using enum RandomInput::Distribution;
  const DType classifier = head.linear_weight != DType::kNone ? head.linear_weight : head.dtype;
  example.inputs.push_back({prefix + "input", head.dtype, {rows, head.features}, kNormal, 1});
  example.inputs.push_back({prefix + "linear_weight",
                            classifier,
                            {classes, head.features},
                            kNormal,
                            2 / std::sqrt(head.features)});
  if (head.linear_bias != DType::kNone)
    example.inputs.push_back({prefix + "linear_bias", head.linear_bias, {classes}, kNormal, 1});
  if (head.softcap) example.options[prefix + "softcap"] = "30";
  example.gemms.push_back({head.dtype, rows, classes, head.features, false, false});
}

class LinearDivergenceOperator : public OperatorWith<Problem, CallOptions> {
 public:
  std::string_view summary() const override {
    return "KL or Jensen-Shannon divergence between a student's classifier and a teacher's";
  }

  std::vector<std::string> input_names() const override {
    return {"input",       "linear_weight",       "teacher_input", "teacher_linear_weight",
            "linear_bias", "teacher_linear_bias", "target",        "grad_output",
            "divisor"};
  }

  BoundCall bind(TensorSet& tensors, const Settings& settings) const override {
    const auto bound =
        std::make_shared<Bound>(Bound{codegen::with_settings(CallOptions{}, settings)});
    bind_tensors(tensors, bound->options, bound->args);
    return within_workspace(
        bound->options.workspace_bytes,
        [=](const Runtime* runtime) {
          return linear_divergence_workspace_bytes(runtime, bound->args, /*backward=*/false);
        },
        [=](Runtime& runtime, const kiln_call& call) {
          linear_divergence(runtime, bound->args, call, /*backward=*/false);
        });
  }

  Example example(const Settings& settings) const override {
    const Problem problem = with_settings(Problem{}, settings).canonical();
    const std::int64_t rows = example_rows(settings);
    const std::int64_t classes = problem.classes;
    Example example;
    add_head("", problem.student, rows, classes, example);
    add_head("teacher_", problem.teacher, rows, classes, example);
    if (problem.target != DType::kNone)
      example.inputs.push_back(
          {"target", problem.target, {rows}, RandomInput::Distribution::kUniform, 1});
    if (problem.divisor) example.options["divisor"] = std::to_string(rows);
    const Settings own = codegen::settings_of(problem);
    for (const char* name : {"reduction", "entropy"}) example.options[name] = own.at(name);
    if (!problem.grad) return example;
    for (const char* name : {"grad_input", "grad_linear_weight", "grad_linear_bias"})
      example.options[name] = own.at(name);
    const auto [features, dtype] = std::pair(problem.student.features, problem.student.dtype);
    if (problem.grad_input) example.gemms.push_back({dtype, rows, features, classes, false, true});
    if (problem.grad_linear_weight != DType::kNone)
      example.gemms.push_back({dtype, classes, features, rows, true, true});
    return example;
  }

  std::vector<Benchmark> benchmarks() const override {
    return {{{{"rows", "4096"},
              {"features", "2048"},
              {"teacher_features", "4096"},
              {"classes", "151936"},
              {"grad", "true"}}},
            {{{"rows", "8192"},
              {"features", "2048"},
              {"teacher_features", "8192"},
              {"classes", "128256"},
              {"grad", "true"}}}};
  }
};

}  // namespace

std::vector<const Operator*> linear_divergence_operators() {
  static const LinearDivergenceOperator op;
  return {&op};
}

}  // namespace kiln::runtime
