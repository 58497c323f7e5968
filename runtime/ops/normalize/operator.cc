#include "runtime/registry/operator.h"

#include <utility>

#include "codegen/ops/normalize/problem.h"
#include "runtime/ops/normalize/entry.h"
#include "runtime/ops/normalize/options.h"
#include "runtime/support/reject.h"

namespace kiln::runtime {
namespace {

using codegen::Settings;
using Problem = codegen::NormalizeProblem;

struct Options : NormalizeOptions {
  bool grad = false;
  bool backward = false;
  bool grad_weight = true;

  template <class Self, class Visit>
  static void fields(Self& self, Visit&& visit) {
    NormalizeOptions::fields(self, visit);
    visit("grad", self.grad, "write the gradients too");
    visit("backward", self.backward, "write the gradients alone, from a forward call's outputs");
    visit("grad_weight", self.grad_weight, "those include the weight's");
  }
};

kiln_normalize_args bound(TensorSet& tensors, const Options& options) {
  kiln_normalize_args args{};
  args.input = tensors.input("input");
  args.residual = tensors.input("residual");
  args.weight = tensors.input("weight");
  args.bias = tensors.input("bias");
  normalize_workspace_bytes(nullptr, args, /*backward=*/false);  // Checks the input.
  const Tensor input("input", args.input, kFloats);
  const auto like = [&](const char* name, const DLTensor* model) -> const DLTensor* {
    if (model == nullptr) return nullptr;
    return tensors.output(name, checked_dtype(name, model->dtype, kFloats),
                          {model->shape, model->shape + model->ndim});
  };
  const auto saved = [&](const char* name) {
    return options.backward ? tensors.input(name) : like(name, args.input);
  };
  args.out = saved("out");
  if (args.residual != nullptr) args.sum = saved("sum");
  if (options.function >= KILN_ROW_FUNCTION_LAYER_NORM) {
    std::vector<std::int64_t> shape(input.shape().begin(), input.shape().end());
    shape.back() = 2;
    args.statistics = options.backward ? tensors.input("statistics")
                                       : tensors.output("statistics", DType::kFloat32, shape);
  }
  if (!options.grad && !options.backward) return args;
  args.grad_output = tensors.input("grad_output");
  args.grad_sum = tensors.input("grad_sum");
  args.grad_input = like("grad_input", args.input);
  args.grad_weight = like("grad_weight", options.grad_weight ? args.weight : nullptr);
  args.grad_bias = like("grad_bias", args.bias);
  return args;
}

class NormalizeOperator : public OperatorWith<Problem, Options> {
 public:
  std::string_view summary() const override { return "Softmax or a norm of each row"; }

  std::vector<std::string> input_names() const override {
    return {"input",    "residual", "weight", "bias",      "grad_output",
            "grad_sum", "out",      "sum",    "statistics"};
  }

  BoundCall bind(TensorSet& tensors, const Settings& settings) const override {
    const auto options = codegen::with_settings(Options{}, settings);
    const kiln_normalize_args args = bound(tensors, options);
    const auto complete = [args](const Options& given) {
      kiln_normalize_args all = args;
      given.copy_to(all);
      return all;
    };
    const bool differentiates = options.grad || options.backward;
    return {
        [=](Runtime& runtime, const kiln_call& call) {
          if (!options.backward) normalize(runtime, complete(options), call, /*backward=*/false);
          if (differentiates) normalize(runtime, complete(options), call, /*backward=*/true);
        },
        [=](const Runtime&) {
          return normalize_workspace_bytes(nullptr, complete(options), differentiates).preferred;
        }};
  }

  Example example(const Settings& settings) const override {
    Problem given = with_settings(Problem{}, settings);
    const Problem problem = given.canonical();
    given.alignment = codegen::Alignment::kAligned;
    // The outputs are well aligned, so an input that is not lies otherwise than they do.
    const bool is_misaligned = given.canonical().alignment != problem.alignment;
    if (is_misaligned && problem.alignment != codegen::Alignment::kAny)
      reject("no example has this alignment");
    std::int64_t rows = std::clamp<std::int64_t>((1 << 27) / problem.columns, 2048, 1 << 20);
    if (settings.contains("rows")) codegen::parse("rows", settings.at("rows"), rows);

    Example example;
    const auto add = [&](const char* name, DType dtype, std::vector<std::int64_t> shape) {
      if (dtype == DType::kNone) return;
      const bool is_off = is_misaligned && shape.size() == 2;
      example.inputs.push_back(
          {name, dtype, std::move(shape), RandomInput::Distribution::kNormal, 1, {}, is_off});
    };
    add("input", problem.dtype, {rows, problem.columns});
    add("weight", problem.weight, {problem.columns});
    add("bias", problem.bias, {problem.columns});
    if (problem.residual)
      add(problem.backward ? "grad_sum" : "residual", problem.dtype, {rows, problem.columns});
    example.options = {{"function", codegen::text_of(problem.function)}};
    if (!problem.backward) return example;
    add("grad_output", problem.dtype, {rows, problem.columns});
    example.earlier_options = example.options;
    example.options["backward"] = "true";
    example.options["grad_weight"] = codegen::text_of(problem.grad_weight);
    return example;
  }

  std::vector<Benchmark> benchmarks() const override {
    std::vector<Benchmark> all;
    for (const char* columns : {"4096", "65536"}) {
      for (const char* backward : {"false", "true"}) {
        all.push_back({{{"columns", columns}, {"backward", backward}}});
        all.push_back(all.back());
        all.back().problem.insert(
            {{"function", "rms_norm"}, {"weight", "bf16"}, {"grad_weight", backward}});
      }
    }
    return all;
  }
};

}  // namespace

std::vector<const Operator*> normalize_operators() {
  static const NormalizeOperator op;
  return {&op};
}

}  // namespace kiln::runtime
