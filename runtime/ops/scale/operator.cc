#include "runtime/registry/operator.h"
#include "codegen/ops/scale/problem.h"
#include "runtime/ops/scale/entry.h"
#include "runtime/ops/scale/options.h"
#include "runtime/support/reject.h"

namespace kiln::runtime {
namespace {

using codegen::Settings;

class ScaleOperator : public OperatorWith<codegen::ScaleProblem, ScaleOptions> {
 public:
  std::string_view summary() const override { return "A tensor times one fp32 factor"; }

  std::vector<std::string> input_names() const override { return {"input", "factor"}; }

  BoundCall bind(TensorSet& tensors, const Settings& settings) const override {
    const auto options = codegen::with_settings(ScaleOptions{}, settings);
    const Tensor input("input", tensors.input("input"), kFloats);
    if (!input) reject("input must be given");
    const Shape shape = input.shape();
    kiln_scale_args args{};
    args.input = tensors.input("input");
    args.factor.tensor = tensors.input("factor");
    args.out = tensors.output("out", input.dtype(), {shape.begin(), shape.end()});
    return {[options, args](Runtime& runtime, const kiln_call& call) {
              kiln_scale_args complete = args;
              options.copy_to(complete);
              scale(runtime, complete, call, /*backward=*/false);
            },
            [](const Runtime&) { return std::size_t{0}; }};
  }

  Example example(const Settings& settings) const override {
    const DType dtype = with_settings(codegen::ScaleProblem{}, settings).canonical().dtype;
    Example example;
    example.inputs = {{"input", dtype, {1 << 28}, RandomInput::Distribution::kNormal, 1}};
    example.options = {{"factor", "0.3"}};
    return example;
  }

  std::vector<Benchmark> benchmarks() const override { return {{{{"dtype", "bf16"}}}}; }
};

}  // namespace

std::vector<const Operator*> scale_operators() {
  static const ScaleOperator op;
  return {&op};
}

}  // namespace kiln::runtime
