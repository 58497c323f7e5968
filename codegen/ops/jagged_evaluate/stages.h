#pragma once

#include <string>
#include <vector>

#include "codegen/expression/parser.h"
#include "codegen/ops/jagged_evaluate/operand_form.h"
#include "codegen/ops/jagged_evaluate/problem.h"

namespace kiln::codegen {

// An expression, checked against its operands and split into the three stages of
// templates/ops/jagged_evaluate/evaluate.cuh.
class Stages {
 public:
  static constexpr int kMaxReductions = 4;

  explicit Stages(const EvaluateProblem& problem);

  const std::vector<NamedForm>& operands() const { return operands_; }
  int operations() const { return program_.graph.size(); }
  int state_words() const;

  // Adds the operands, the state and the stages to a kernel's Spec.
  void declare(KernelSpec& kernel) const;

 private:
  class Writer;

  int reductions() const { return static_cast<int>(reductions_.size()); }
  void find_reductions();
  void check_stores() const;
  bool varies_within_result(const expression::Node& node) const;
  bool varies_along_walk(const expression::Node& node) const;
  bool is_result(const expression::Store& store) const;
  std::string reducer_of(const expression::Node& node) const;
  int number_of_reduction(const expression::Node& node) const;

  Traversal traversal_;
  std::vector<NamedForm> operands_;
  expression::Program program_;
  std::vector<expression::Id> reductions_;  // One for each state, which several nodes may read.
};

}  // namespace kiln::codegen
