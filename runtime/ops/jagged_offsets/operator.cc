#include "runtime/registry/operator.h"
#include "codegen/ops/jagged_offsets/problem.h"
#include "runtime/ops/jagged_offsets/entry.h"
#include "runtime/support/reject.h"

namespace kiln::runtime {
namespace {

using codegen::Settings;

class OffsetsOperator : public OperatorWith<codegen::OffsetsProblem, NoOptions> {
 public:
  std::string_view summary() const override { return "The offsets of segments with given lengths"; }
  std::vector<std::string> input_names() const override { return {"lengths"}; }

  BoundCall bind(TensorSet& tensors, const Settings& /*options*/) const override {
    kiln_jagged_offsets_args args{0, tensors.input("lengths"), nullptr};
    // It checks the lengths too.
    const std::size_t bytes =
        jagged_offsets_workspace_bytes(nullptr, args, /*backward=*/false).preferred;
    args.offsets = tensors.output("offsets", DType::kInt64, {args.lengths->shape[0] + 1});
    return {[args](Runtime& runtime, const kiln_call& call) {
              jagged_offsets(runtime, args, call, /*backward=*/false);
            },
            [bytes](const Runtime&) { return bytes; }};
  }

  Example example(const Settings& fields) const override {
    const auto problem = codegen::with_settings(codegen::OffsetsProblem{}, fields).canonical();
    if (!is_index(problem.lengths.dtype) || problem.offsets != DType::kInt64)
      reject("an example has lengths that are integers, and int64 offsets");
    return {
        {{"lengths", problem.lengths.dtype, {1 << 20}, RandomInput::Distribution::kUniform, 100}},
        {},
        {},
        {}};
  }

  std::vector<Benchmark> benchmarks() const override { return {{}}; }
};

}  // namespace

std::vector<const Operator*> jagged_offsets_operators() {
  static const OffsetsOperator op;
  return {&op};
}

}  // namespace kiln::runtime
