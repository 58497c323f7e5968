#include "runtime/ops/scale/scale.h"

#include <optional>

#include "codegen/ops/scale/problem.h"
#include "runtime/registry/operator.h"
#include "runtime/support/reject.h"

namespace kiln::runtime {
namespace {

using codegen::Settings;

struct ScaleOptions {
  std::optional<float> factor;

  template <class Self, class Visit>
  static void fields(Self& self, Visit&& visit) {
    visit("factor", self.factor, "what to multiply by, unless a tensor has it");
  }
};

class ScaleOperator : public OperatorWith<codegen::ScaleProblem, ScaleOptions> {
 public:
  std::string_view summary() const override { return "A tensor times one fp32 factor"; }

  std::vector<std::string> input_names() const override { return {"input", "factor"}; }

  BoundCall bind(TensorSet& tensors, const Settings& settings) const override {
    const auto factor = codegen::with_settings(ScaleOptions{}, settings).factor;
    const Tensor input("input", tensors.input("input"), kFloats);
    if (!input) reject("input must be given");
    const Shape shape = input.shape();
    const kiln_scale_args args{
        .struct_size = sizeof args,
        .input = tensors.input("input"),
        .factor = {nullptr, tensors.input("factor")},
        .out = tensors.output("out", input.dtype(), {shape.begin(), shape.end()})};
    return {[factor, args](Runtime& runtime, const kiln_call& call) {
              kiln_scale_args complete = args;
              complete.factor.value = factor ? &*factor : nullptr;
              scale(runtime, complete, call);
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

const Operator& scale_operator() {
  static const ScaleOperator op;
  return op;
}

}  // namespace kiln::runtime
