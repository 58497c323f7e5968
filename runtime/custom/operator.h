// A user's operator, as the command, the tuner, manifests and bindings see it.
#pragma once

#include <string>
#include <utility>

#include "runtime/custom/call.h"
#include "runtime/registry/operator.h"

namespace kiln::runtime {

class CustomOperator final : public Operator {
 public:
  explicit CustomOperator(codegen::custom::Declaration declaration);

  const SharedDeclaration& declaration() const { return declaration_; }

  // As kiln_describe_operator gives it.
  const std::string& description() const { return description_; }

  std::string_view name() const override { return declaration_->name; }
  std::string_view summary() const override;
  std::vector<codegen::Field> problem_fields() const override;
  codegen::AnyProblem problem(const codegen::Settings& fields) const override;
  codegen::Choices buckets() const override { return {}; }
  std::vector<std::string> input_names() const override;
  std::vector<codegen::Field> option_fields() const override;
  BoundCall bind(TensorSet& tensors, const codegen::Settings& options) const override;
  Example example(const codegen::Settings& problem) const override;
  std::vector<Benchmark> benchmarks() const override { return {Benchmark{}}; }

 private:
  template <class Fields>
  Fields with(const codegen::Settings& settings) const {
    return codegen::with_settings(Fields{{declaration_, declaration_->example}}, settings)
        .canonical();
  }

  SharedDeclaration declaration_;
  std::string description_;
};

}  // namespace kiln::runtime
