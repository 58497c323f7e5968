#pragma once

#include <array>
#include <string>
#include <string_view>

#include "codegen/device_profile.h"
#include "codegen/fields.h"
#include "codegen/plan.h"
#include "templates/ops/jagged_evaluate/arguments.h"

namespace kiln::device {

constexpr auto names_of(Scope /*tag*/) {
  return std::to_array<std::string_view>({"element", "row", "segment", "batch"});
}

}  // namespace kiln::device

namespace kiln::codegen {

using device::Scope;

// How a kernel goes through its operands' columns.
struct Traversal {
  static constexpr int kWidestVector = 8;

  int vector = kWidestVector;
  Scope scope = Scope::kElement;
  bool folds_vector = false;
  bool strided = false;

  template <class Self, class Visit>
  static void fields(Self& self, Visit&& visit) {
    visit("scope", self.scope, "what a reduction covers: element, row, segment or batch");
    visit("vector", self.vector, "elements in one access: 1, 2, 4 or 8");
    visit("folds_vector", self.folds_vector, "the innermost regular axis is reduced");
    visit("strided", self.strided, "the regular axes do not merge into one");
  }
};

// Room for the reductions behind one result, in any plan. It takes no parsing, so a size query is
// cheap.
int state_bytes_for(std::string_view expression, Scope scope);

// An expression over jagged tensors. Nothing here depends on a length, a batch size or a width.
struct EvaluateProblem {
  static constexpr std::string_view kOperator = "jagged_evaluate";

  std::string expression = {};
  std::string operands = {};
  Traversal traversal = {};

  template <class Self, class Visit>
  static void fields(Self& self, Visit&& visit) {
    visit("expression", self.expression, "the expression");
    visit("operands", self.operands, "each one's name:dtype and form, as KILN_RECORD writes them");
    Traversal::fields(self.traversal, visit);
  }

  // Throws if the expression is wrong, or does not suit the operands.
  EvaluateProblem canonical() const;
  EvaluateProblem fallback() const;

  // It assumes nothing of the strides, so it takes the kept axes first, whatever their order in
  // memory, and reads an operand for each element unless the expression needs it to be a result.
  EvaluateProblem last_resort() const;

  // It has one kernel, which a call launches once for each phase.
  Plan plan(const DeviceProfile& profile, const Settings& overrides) const;
};

}  // namespace kiln::codegen
