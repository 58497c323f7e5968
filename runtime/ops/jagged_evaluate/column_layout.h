#pragma once

#include <array>
#include <cstdint>

#include "codegen/ops/jagged_evaluate/problem.h"
#include "codegen/ops/jagged_evaluate/schedule.h"
#include "runtime/ops/jagged_evaluate/space.h"

namespace kiln::runtime {

// How a kernel goes through a space: which axis it walks, and the regular axes as a few dimensions,
// innermost first. It merges those that all the operands' strides allow, which usually leaves one.
class ColumnLayout {
 public:
  // The operands are members 0, 1 and so on. These two are strides that number the elements.
  static constexpr int kFlatIndex = device::kMaxOperands;
  static constexpr int kReducedIndex = kFlatIndex + 1;

  // Throws if more than kMaxColumnDims dimensions remain. The space must outlive it.
  explicit ColumnLayout(const Space& space);

  // Arranges the axes for EvaluateProblem::last_resort().
  void assume_nothing();

  std::int64_t largest_operand() const;  // In elements.
  const codegen::Traversal& traversal() const { return traversal_; }
  codegen::OperandForm form_of(int operand) const;

  // These take the vector of the plan, which may be narrower than that of traversal().
  codegen::WalkSizes sizes(int vector) const;
  device::Strides strides_of(int member, int vector) const;
  device::Numbering numbering(int member, int vector) const;

 private:
  // Several axes that merged go by the innermost one's strides.
  struct Dim {
    int axis;
    std::int64_t extent;
    bool folded;
  };

  std::int64_t stride(int member, int axis) const;
  std::int64_t item_stride(int member) const;
  void number_elements();
  void arrange(bool may_fold_vector);
  void merge_axes(bool may_fold_vector);
  void choose_walk();
  void choose_vector();
  bool allows_vector(const Placement& placement, int vector) const;

  const Space& space_;
  const Placement* lead_;  // The largest operand, whose order in memory is followed.
  std::array<PerAxis, 2> numberings_{};
  FixedList<Dim, JaggedTensor::kMaxRank> dims_;
  Dim innermost_ = {-1, 1, false};  // The one that vectors lie along, which may be the walk.
  Dim walk_ = {-1, 1, false};
  bool folds_nothing_ = false;  // A reduced axis is empty.
  codegen::Traversal traversal_;
};

}  // namespace kiln::runtime
