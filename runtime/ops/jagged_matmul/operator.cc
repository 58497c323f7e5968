#include <algorithm>
#include <cmath>
#include <string>

#include "runtime/ops/jagged_matmul/entry.h"
#include "runtime/ops/jagged_matmul/matmul.h"
#include "runtime/ops/jagged_matmul/options.h"
#include "runtime/segments/example_batch.h"
#include "runtime/segments/named_tensors.h"
#include "runtime/support/reject.h"

namespace kiln::runtime {
namespace {

using codegen::MatmulForm;
using codegen::Settings;
using Extents = NamedTensors::Extents;

// jagged_linear is jagged_matmul with a transposed dense operand, which it calls `weight`.
template <bool kLinear>
struct MatmulOptions : JaggedMatmulOptions {
  std::int64_t ragged_dim = 1;
  std::int64_t other_ragged_dim = 0;
  bool grad = false;

  static std::string other() { return kLinear ? "weight" : "other"; }

  template <class Self, class Visit>
  static void fields(Self& self, Visit&& visit) {
    visit("ragged_dim", self.ragged_dim,
          "the values' ragged axis, where the batch is axis 0; 0 if they are dense");
    if constexpr (!kLinear) {
      visit("other_ragged_dim", self.other_ragged_dim, "likewise");
      JaggedMatmulOptions::fields(self, visit);
    }
    visit("grad", self.grad, "write the gradients too");
  }

  // Adds the outputs to `tensors`.
  kiln_jagged_matmul_args bind(NamedTensors& tensors) const {
    const auto over = [&](const DLTensor* values, std::int64_t dim) {
      return dim == 0 ? dense(values)
                      : kiln_jagged_tensor{values, tensors.input("offsets"),
                                           tensors.input("lengths"), dim};
    };
    for (const std::string& name : {std::string("values"), std::string("offsets"), other()}) {
      if (tensors.input(name) == nullptr) reject("{} must be given", name);
    }
    kiln_jagged_matmul_args args{};
    args.input = over(tensors.input("values"), ragged_dim);
    args.other = over(tensors.input(other()), other_ragged_dim);
    copy_to(args);
    if (kLinear) args.transpose_other = true;
    args.bias = tensors.input("bias");
    const Factors factors(args);
    const int ragged = factors.result_ragged_axis();
    Extents shape;
    for (int axis = ragged == 0 ? 0 : 1; axis + 1 < factors.axes; ++axis)
      shape.push_back(factors.result_extent(axis));
    args.out = over(tensors.output("out", factors.dtype(), shape), ragged);
    if (!grad) return args;
    args.grad_output = over(tensors.upstream_of(*args.out.values, factors.dtype()), ragged);
    args.grad_input = over(tensors.output_like("grad_values", args.input.values), ragged_dim);
    args.grad_other =
        over(tensors.output_like("grad_" + other(), args.other.values), other_ragged_dim);
    args.grad_bias = tensors.output_like("grad_bias", args.bias);
    return args;
  }
};

// A call on contiguous tensors. It stands for the GEMMs and expressions that it runs.
template <bool kLinear>
struct MatmulCall {
  static constexpr std::string_view kOperator =
      kLinear ? "jagged_linear" : codegen::MatmulProblem::kOperator;

  codegen::MatmulProblem gemm = {.form = kLinear ? MatmulForm::kShared : MatmulForm::kSegments,
                                 .transpose_other = kLinear};
  bool grad = false;
  ExampleBatch batch;

  template <class Self, class Visit>
  static void fields(Self& self, Visit&& visit) {
    codegen::MatmulProblem::fields(self.gemm, [&](const char* name, auto& value, const char* help) {
      const std::string_view field = name;
      if (!kLinear || (field != "form" && field != "transpose_other")) visit(name, value, help);
    });
    visit("grad", self.grad, "the backward call too");
    ExampleBatch::fields(self.batch, visit);
  }

  MatmulCall canonical() const {
    parts();
    return *this;
  }

  std::vector<codegen::AnyProblem> parts() const {
    Descriptions tensors(inputs());
    const kiln_jagged_matmul_args args = options().bind(tensors);
    std::vector<codegen::AnyProblem> all;
    for (const bool backward : {false, true}) {
      if (backward && !grad) break;
      for (const codegen::AnyProblem& part : Matmul::inspect(args, backward).problems)
        all.push_back(gemm.aligned ? part : part.fallback());
    }
    return all;
  }

  MatmulOptions<kLinear> options() const {
    const bool has_rows = gemm.form >= MatmulForm::kContracted;
    MatmulOptions<kLinear> chosen;
    chosen.other_ragged_dim = has_rows ? 1 : 0;
    chosen.transpose_input = gemm.form == MatmulForm::kContracted;
    chosen.transpose_other = gemm.transpose_other && !has_rows;
    chosen.grad = grad;
    return chosen;
  }

  // The offsets come first, and have no elements.
  std::vector<RandomInput> inputs() const {
    codegen::require(is_float(gemm.dtype), "dtype must be fp16, bf16 or fp32");
    codegen::require(gemm.width >= 1 && gemm.columns >= 1, "width and columns must be at least 1");
    const std::int64_t width = gemm.width;
    const std::int64_t columns = gemm.columns;
    Extents values = {batch.rows, width};
    Extents other = options().transpose_other ? Extents{columns, width} : Extents{width, columns};
    if (gemm.form == MatmulForm::kSegments) other.insert(other.begin(), batch.segments);
    if (gemm.form == MatmulForm::kContracted) other = {batch.rows, columns};
    if (gemm.form == MatmulForm::kRows) {
      values.push_back(width);
      other.insert(other.begin(), batch.rows);
    }
    std::vector<RandomInput> all = {batch.offsets_to_describe()};
    const auto add = [&](const std::string& name, const Extents& shape, double scale) {
      all.push_back({name, gemm.dtype, shape, RandomInput::Distribution::kNormal, scale});
    };
    add("values", values, 1);
    add(MatmulOptions<kLinear>::other(), other, 1 / std::sqrt(width));
    if (gemm.bias) add("bias", {columns}, 1);
    return all;
  }
};

template <bool kLinear>
class MatmulOperator : public OperatorWith<MatmulCall<kLinear>, MatmulOptions<kLinear>> {
 public:
  std::string_view summary() const override {
    return kLinear ? "A linear layer on a jagged tensor" : "Each segment's matrix product";
  }

  std::vector<std::string> input_names() const override {
    return {"values", "offsets", "lengths", MatmulOptions<kLinear>::other(), "bias", "grad_output"};
  }

  BoundCall bind(TensorSet& tensors, const Settings& settings) const override {
    DeviceTensors named(tensors);
    const auto options = codegen::with_settings(MatmulOptions<kLinear>{}, settings);
    const kiln_jagged_matmul_args args = options.bind(named);
    return {[args, grad = options.grad](Runtime& runtime, const kiln_call& call) {
              Matmul(args, /*backward=*/false).run(runtime, call);
              if (grad) Matmul(args, /*backward=*/true).run(runtime, call);
            },
            [args, grad = options.grad](const Runtime& /*runtime*/) {
              return std::max(Matmul(args, /*backward=*/false).workspace_bytes(),
                              Matmul(args, grad).workspace_bytes());
            }};
  }

  Example example(const Settings& fields) const override {
    const auto call = codegen::with_settings(MatmulCall<kLinear>{}, fields);
    codegen::require(call.gemm.aligned, "an example is aligned");
    Example example = {call.inputs(), codegen::settings_of(call.options()), {}, {}};
    example.inputs.front() = call.batch.offsets();
    return example;
  }

  std::vector<Benchmark> benchmarks() const override {
    if (kLinear) return {{{{"bias", "true"}}}, {{{"bias", "true"}, {"grad", "true"}}}};
    return {{{{"form", "segments"}}}, {{{"form", "contracted"}}}};
  }
};

}  // namespace

std::vector<const Operator*> jagged_matmul_operators() {
  static const MatmulOperator<false> matmul;
  static const MatmulOperator<true> linear;
  return {&matmul, &linear, &recorded_matmul()};
}

}  // namespace kiln::runtime
