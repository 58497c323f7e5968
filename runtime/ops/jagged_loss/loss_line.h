// A jagged loss as a manifest has it.
#pragma once

#include <string_view>
#include <vector>

#include "codegen/any_problem.h"
#include "codegen/ops/linear_cross_entropy/problem.h"

namespace kiln::runtime {

// Every small kernel that may run around the dense loss, with these types of logits and gradients.
std::vector<codegen::AnyProblem> around_a_jagged_loss(codegen::DType dtype, bool is_linear);

// It has the dense loss's fields, and is tuned as that.
template <class Dense>
struct JaggedLossLine {
  static constexpr bool kIsLinear = std::is_same_v<Dense, codegen::LinearCrossEntropyProblem>;
  static constexpr std::string_view kOperator =
      kIsLinear ? "jagged_linear_cross_entropy" : "jagged_cross_entropy";

  Dense dense;

  template <class Self, class Visit>
  static void fields(Self& self, Visit&& visit) {
    Dense::fields(self.dense, visit);
  }

  JaggedLossLine canonical() const { return {dense.canonical()}; }
  std::vector<codegen::AnyProblem> parts() const { return {codegen::AnyProblem(dense)}; }

  std::vector<codegen::AnyProblem> companions() const {
    if constexpr (kIsLinear) {
      return around_a_jagged_loss(dense.loss.dtype, true);
    } else {
      return around_a_jagged_loss(dense.dtype, false);
    }
  }
};

}  // namespace kiln::runtime
