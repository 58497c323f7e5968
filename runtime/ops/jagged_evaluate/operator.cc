#include <memory>

#include "runtime/ops/jagged_evaluate/entry.h"
#include "runtime/ops/jagged_evaluate/evaluation.h"
#include "runtime/ops/jagged_evaluate/jagged_problem.h"
#include "runtime/ops/jagged_evaluate/kernel_line.h"
#include "runtime/ops/jagged_evaluate/recorded.h"
#include "runtime/support/reject.h"

namespace kiln::runtime {
namespace {

using codegen::Settings;

BoundCall bind_named(const JaggedName& op, TensorSet& tensors, const Settings& settings) {
  DeviceTensors named(tensors);
  const auto calls = std::make_shared<const JaggedCalls>(
      codegen::with_settings(JaggedOptions{JaggedChoices(op)}, settings), named);
  return {[calls](Runtime& runtime, const kiln_call& call) {
            for (const Requests& requests : calls->all()) evaluate(runtime, requests, call);
          },
          [calls](const Runtime& /*runtime*/) {
            std::size_t bytes = 0;
            for (const Requests& requests : calls->all())
              bytes = std::max(bytes, workspace_bytes_for(requests));
            return bytes;
          }};
}

class NamedOperator : public Operator {
 public:
  explicit NamedOperator(const JaggedName& op) : op_(op) {}

  std::string_view name() const override { return op_.name; }
  std::string_view summary() const override { return op_.summary; }
  std::vector<codegen::Field> problem_fields() const override {
    return codegen::describe(JaggedProblem(op_));
  }
  codegen::AnyProblem problem(const Settings& fields) const override {
    return codegen::AnyProblem(codegen::with_settings(JaggedProblem(op_), fields).canonical());
  }
  codegen::Choices buckets() const override { return {}; }
  std::vector<std::string> input_names() const override { return jagged_input_names(op_); }

  std::vector<codegen::Field> option_fields() const override {
    return codegen::describe(JaggedOptions{JaggedChoices(op_)});
  }

  BoundCall bind(TensorSet& tensors, const Settings& options) const override {
    return bind_named(op_, tensors, options);
  }

  Example example(const Settings& fields) const override {
    return codegen::with_settings(JaggedProblem(op_), fields).example();
  }

  // The same number of elements, as typical segments and in three ways that are hard to balance.
  std::vector<Benchmark> benchmarks() const override {
    std::vector<Benchmark> all = {{{{"width", "256"}}}};
    if (op_.family == JaggedFamily::kPadding) return all;
    all.push_back({{{"width", "256"}, {"segments", "1000000"}}});
    all.push_back({{{"width", "256"}, {"largest", "90"}}});
    all.push_back({{{"width", "1"}, {"rows", "124355328"}}});
    return all;
  }

 private:
  const JaggedName& op_;
};

// One kernel, as `kiln emit` takes it and as manifests of version 1 recorded it.
class KernelOperator : public OperatorWith<KernelLine, NoOptions> {
 public:
  std::string_view summary() const override { return "Any expression's kernel, for emit"; }
  std::vector<std::string> input_names() const override {
    return jagged_input_names(kJaggedNames[0]);
  }
  BoundCall bind(TensorSet& /*tensors*/, const Settings& /*options*/) const override { refuse(); }
  Example example(const Settings& /*problem*/) const override { refuse(); }
  std::vector<Benchmark> benchmarks() const override { return {}; }

 private:
  [[noreturn]] static void refuse() {
    reject("this names a kernel and no tensors; record the call again, or use jagged_pointwise");
  }
};

}  // namespace

std::vector<const Operator*> jagged_evaluate_operators() {
  static const std::vector<NamedOperator> named(kJaggedNames.begin(), kJaggedNames.end());
  static const KernelOperator kernel;
  std::vector<const Operator*> all;
  all.reserve(named.size() + 1 + recorded_operators().size());
  for (const NamedOperator& op : named) all.push_back(&op);
  all.push_back(&kernel);
  for (const RecordedOperator& op : recorded_operators()) all.push_back(&op);
  return all;
}

}  // namespace kiln::runtime
