#include <cmath>
#include <memory>

#include "codegen/ops/linear_cross_entropy/problem.h"
#include "runtime/ops/cross_entropy/loss_options.h"
#include "runtime/ops/linear_cross_entropy/entry.h"
#include "runtime/ops/linear_cross_entropy/gradient_options.h"
#include "runtime/ops/linear_cross_entropy/options.h"
#include "runtime/ops/linear_cross_entropy/shapes.h"
#include "runtime/support/reject.h"
#include "templates/ops/linear_cross_entropy/arguments.h"

namespace kiln::runtime {
namespace {

using codegen::Settings;
using Args = kiln_linear_cross_entropy_args;
using Problem = codegen::LinearCrossEntropyProblem;

struct CallOptions : LinearCrossEntropyOptions {
  LossOptions loss;
  bool accuracy = false;
  bool mean_logit = false;
  bool log_sum_sq_probs = false;
  GradientOptions gradients;
  std::optional<std::int64_t> workspace_bytes;
  std::optional<DType> acc_dtype;
  std::optional<std::string> filter_eps;

  template <class Self, class Visit>
  static void fields(Self& self, Visit&& visit) {
    LossOptions::fields(self.loss, visit);
    visit("accuracy", self.accuracy, "write accuracy too");
    visit("mean_logit", self.mean_logit, "write mean_logit too");
    visit("log_sum_sq_probs", self.log_sum_sq_probs, "write log_sum_sq_probs too");
    GradientOptions::fields(self.gradients, visit);
    visit("workspace_bytes", self.workspace_bytes, "the most scratch memory to use");
    visit("acc_dtype", self.acc_dtype, "fp32 or the input's type; sums are fp32 either way");
    visit("filter_eps", self.filter_eps,
          "a probability, or auto; gradients leave out the tiles that are all under it");
    LinearCrossEntropyOptions::fields(self, visit);
  }
};

// Arguments, with all that they point to.
struct Bound {
  CallOptions options;
  DLDataType acc_dtype{};
  float filter_eps = KILN_FILTER_AUTO;
  Args args{};
};

void bind_inputs(const TensorSet& tensors, Bound& bound) {
  const CallOptions& options = bound.options;
  Args& args = bound.args;
  options.loss.bind_inputs(tensors, args);
  args.input = tensors.input("input");
  args.linear_weight = tensors.input("linear_weight");
  args.linear_bias = tensors.input("linear_bias");
  args.grad_lse.tensor = tensors.input("grad_lse");
  args.grad_entropy.tensor = tensors.input("grad_entropy");
  args.grad_given_log_probs = tensors.input("grad_given_log_probs");
  if (options.loss.backward) {
    args.entropy = tensors.input("entropy");
    args.given_log_probs = tensors.input("given_log_probs");
  }
  options.copy_to(args);
  if (options.acc_dtype.value_or(DType::kNone) != DType::kNone) {
    bound.acc_dtype = to_dlpack(*options.acc_dtype);
    args.acc_dtype = &bound.acc_dtype;
  }
  if (options.filter_eps) {
    if (*options.filter_eps != "auto")
      codegen::parse("filter_eps", *options.filter_eps, bound.filter_eps);
    args.filter_eps = &bound.filter_eps;
  }
}

void bind_outputs(TensorSet& tensors, const CallOptions& options, Args& args) {
  const LinearShapes shapes(args);
  options.loss.bind_outputs(tensors, shapes.slot_shape(),
                            sizeof(device::SlotStatistics) / sizeof(float), args);
  if (options.accuracy && !options.loss.backward)
    args.accuracy = options.loss.like_the_loss("accuracy", tensors, shapes.slot_shape());
  const auto per_slot = [&](bool is_wanted, const char* name) -> const DLTensor* {
    if (!is_wanted || options.loss.backward) return nullptr;
    const Shape slots = shapes.slot_shape();
    return tensors.output(name, DType::kFloat32, {slots.begin(), slots.end()});
  };
  args.mean_logit = per_slot(options.mean_logit, "mean_logit");
  args.log_sum_sq_probs = per_slot(options.log_sum_sq_probs, "log_sum_sq_probs");

  options.gradients.bind(tensors, shapes, options.loss.grad || options.loss.backward, args);
  const bool has_gradient = args.grad_input != nullptr || args.grad_linear_weight != nullptr ||
                            args.grad_linear_bias != nullptr;
  if (options.filter_eps && has_gradient)
    args.filter_report = tensors.output("filter_report", DType::kFloat32, {2});
}

class LinearCrossEntropyOperator : public OperatorWith<Problem, CallOptions> {
 public:
  std::string_view summary() const override {
    return "Cross entropy straight from hidden states and a classifier, in bounded memory";
  }

  std::vector<std::string> input_names() const override {
    return {"input",       "linear_weight",   "target",
            "linear_bias", "weight",          "grad_output",
            "grad_lse",    "grad_entropy",    "temperature",
            "divisor",     "given_classes",   "statistics",
            "entropy",     "given_log_probs", "grad_given_log_probs"};
  }

  BoundCall bind(TensorSet& tensors, const Settings& settings) const override {
    const auto bound =
        std::make_shared<Bound>(Bound{codegen::with_settings(CallOptions{}, settings)});
    bind_inputs(tensors, *bound);
    bind_outputs(tensors, bound->options, bound->args);
    const bool backward = bound->options.loss.backward;
    return within_workspace(
        bound->options.workspace_bytes,
        [=](const Runtime* runtime) {
          return linear_cross_entropy_workspace_bytes(runtime, bound->args, backward);
        },
        [=](Runtime& runtime, const kiln_call& call) {
          linear_cross_entropy(runtime, bound->args, call, backward);
        });
  }

  Example example(const Settings& settings) const override {
    using enum RandomInput::Distribution;
    const Problem problem = with_settings(Problem{}, settings).canonical();
    const std::int64_t rows = example_rows(settings);
    const std::int64_t classes = problem.loss.classes;
    const std::int64_t features = problem.features;
    const DType dtype = problem.loss.dtype;
    Example example;
    example.inputs = {{"input", dtype, {rows, features}, kNormal, 1},
                      {"linear_weight",
                       problem.classifier_dtype(),
                       {classes, features},
                       kNormal,
                       2 / std::sqrt(features)},
                      {"linear_bias", problem.linear_bias, {classes}, kNormal, 1},
                      {"grad_entropy",
                       problem.grad_entropy ? DType::kFloat32 : DType::kNone,
                       {rows},
                       kNormal,
                       1}};
    codegen::CrossEntropyProblem loss = problem.loss;
    if (problem.has_given_gradient()) {
      loss.given_classes = problem.grad_given_classes;
      example.inputs.push_back(
          {"grad_given_log_probs", DType::kFloat32, {rows, kExampleGivenClasses}, kNormal, 1});
    }
    if (loss.grad && loss.target == DType::kNone)
      example.inputs.push_back({"grad_lse", DType::kFloat32, {rows}, kNormal, 1});
    complete_example(loss, rows, example);
    const Settings own = codegen::settings_of(problem);
    for (const char* name : {"token_scaling", "accuracy", "mean_logit", "log_sum_sq_probs"})
      example.options[name] = own.at(name);
    if (problem.filter_eps) example.options["filter_eps"] = "auto";
    if (problem.workspace_bytes) {
      const std::string& given = settings.at("workspace_bytes");
      example.options["workspace_bytes"] = given != "true" ? given : std::to_string(128 << 20);
    }
    if (example.earlier_options) {
      (*example.earlier_options)["entropy"] = own.at("grad_entropy");
      (*example.earlier_options)["token_scaling"] = own.at("token_scaling");
    }
    if (problem.loss.grad) {
      for (const char* name : {"grad_input", "grad_linear_weight", "grad_linear_bias"})
        example.options[name] = own.at(name);
    }
    // With few rows, the time goes in reading the classifier, and a copy is the baseline.
    if (rows <= 64) return example;
    example.gemms.push_back({dtype, rows, classes, features, false, false});
    if (problem.grad_input) example.gemms.push_back({dtype, rows, features, classes, false, true});
    if (problem.grad_linear_weight != DType::kNone)
      example.gemms.push_back({dtype, classes, features, rows, true, true});
    return example;
  }

  std::vector<Benchmark> benchmarks() const override {
    const std::vector<Settings> shapes = {
        {{"rows", "8192"}, {"features", "4096"}, {"classes", "128256"}},
        {{"rows", "8192"}, {"features", "2304"}, {"classes", "256000"}},
        {{"rows", "16384"}, {"features", "896"}, {"classes", "151936"}},
        {{"rows", "16384"}, {"features", "768"}, {"classes", "50257"}}};
    std::vector<Benchmark> all;
    for (const Settings& mode :
         {Settings{{"grad", "true"}}, Settings{}, Settings{{"rows", "1"}, {"reduction", "none"}},
          Settings{{"rows", "64"}, {"reduction", "none"}}}) {
      for (const Settings& shape : shapes) {
        all.push_back({mode});
        all.back().problem.insert(shape.begin(), shape.end());
      }
    }
    return all;
  }
};

}  // namespace

std::vector<const Operator*> linear_cross_entropy_operators() {
  static const LinearCrossEntropyOperator op;
  return {&op};
}

}  // namespace kiln::runtime
