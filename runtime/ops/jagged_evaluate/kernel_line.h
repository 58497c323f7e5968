#pragma once

#include <vector>

#include "codegen/any_problem.h"
#include "codegen/ops/jagged_evaluate/problem.h"

namespace kiln::runtime {

// A manifest line that names one expression's kernel. Version 1 recorded jagged calls so, with
// Kiln's own formulas in them.
struct KernelLine {
  static constexpr std::string_view kOperator = codegen::EvaluateProblem::kOperator;

  codegen::EvaluateProblem kernel;

  template <class Self, class Visit>
  static void fields(Self& self, Visit&& visit) {
    codegen::EvaluateProblem::fields(self.kernel, visit);
  }

  KernelLine canonical() const { return {kernel.canonical()}; }
  std::vector<codegen::AnyProblem> parts() const { return {codegen::AnyProblem(kernel)}; }

  // The migration: what the call that recorded such a line runs today, if that has changed.
  std::vector<codegen::AnyProblem> companions() const;
};

}  // namespace kiln::runtime
