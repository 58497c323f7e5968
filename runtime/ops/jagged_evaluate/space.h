// The shape that an expression is evaluated over, and where each operand lies in it.
#pragma once

#include <array>
#include <cstdint>

#include "codegen/ops/jagged_evaluate/operand_form.h"
#include "runtime/ops/jagged_evaluate/request.h"

namespace kiln::runtime {

using PerAxis = std::array<std::int64_t, JaggedTensor::kMaxRank>;

struct Placement {
  const Argument* argument;
  int subscripts;
  codegen::OperandForm form = {};  // Without `splat` and `fixed`, which depend on the traversal.
  Axes present = {};               // The axes that it has.
  PerAxis extents = {};            // 1 along the others.
  PerAxis strides = {};            // 0 where the extent is 1.
};

// Axis 0 is the batch, and another is ragged. If no operand is jagged there is one segment, whose
// rows are the first axis of the dense tensors.
class Space {
 public:
  // Throws if the operands' shapes do not agree. The request must outlive it.
  explicit Space(const Request& request);

  // The rank in which the caller counts `dims`.
  static int rank_of(const Request& request);

  int rank = 0;
  int ragged = 1;
  Axes reduced = {};
  device::Scope scope = device::Scope::kElement;
  PerAxis extents = {};  // Along the ragged axis, that of all the rows or of a padded segment.
  device::Segments segments = {};
  bool is_padded = false;    // The segments are equal, and jagged operands may be shorter.
  std::int64_t longest = 0;  // The most rows that every dense operand has for a segment.
  FixedList<Placement, device::kMaxOperands> placements;

  bool is_regular(int axis) const { return axis != 0 && axis != ragged; }

  // Whether an operand is more than a broadcast along an axis.
  bool spans(const Placement& placement, int axis) const;

 private:
  void find_axes(const Request& request);
  void place(Placement& placement) const;
  void choose_segments();
  void broadcast(const Placement& placement);
  void classify(Placement& placement);
  bool has_shape(const Placement& placement, Axes without) const;
  [[noreturn]] void reject_shape(const Placement& placement, std::string_view rule) const;

  int hidden_ = 0;  // Leading axes that the caller does not count.
  const JaggedTensor* structure_ = nullptr;
};

}  // namespace kiln::runtime
