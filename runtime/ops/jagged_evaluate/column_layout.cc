#include "runtime/ops/jagged_evaluate/column_layout.h"

#include <algorithm>
#include <cstdlib>
#include <limits>

#include "runtime/support/reject.h"

namespace kiln::runtime {
namespace {

using device::Addressing;
using device::Scope;

std::int64_t size_as_lead(const Placement& placement) {
  if (!placement.argument->tensor || placement.subscripts > 0) return -1;
  return placement.argument->tensor.values().elements();
}

}  // namespace

ColumnLayout::ColumnLayout(const Space& space)
    : space_(space), lead_(std::ranges::max_element(space.placements, {}, size_as_lead)) {
  traversal_.scope = space.scope;
  number_elements();
  arrange(/*may_fold_vector=*/true);
  choose_vector();
}

void ColumnLayout::assume_nothing() {
  while (!dims_.empty()) dims_.erase(dims_.begin());
  innermost_ = walk_ = {-1, 1, false};
  arrange(/*may_fold_vector=*/false);
  traversal_.vector = 1;
}

void ColumnLayout::arrange(bool may_fold_vector) {
  merge_axes(may_fold_vector);
  if (!dims_.empty() && (may_fold_vector || !dims_[0].folded)) innermost_ = dims_[0];
  traversal_.folds_vector = innermost_.folded;
  choose_walk();
  if (dims_.size() > device::kMaxColumnDims) {
    reject(
        "the strides of the regular axes leave more than {} that cannot be merged; make the "
        "tensors contiguous, and expand those that are broadcast",
        device::kMaxColumnDims);
  }
  traversal_.strided = dims_.size() > 1;
}

std::int64_t ColumnLayout::largest_operand() const {
  return std::max<std::int64_t>(0, size_as_lead(*lead_));
}

std::int64_t ColumnLayout::stride(int member, int axis) const {
  if (axis < 0) return 0;
  return member >= kFlatIndex ? numberings_[member - kFlatIndex][axis]
                              : space_.placements[member].strides[axis];
}

std::int64_t ColumnLayout::item_stride(int member) const { return stride(member, innermost_.axis); }

// Both count in the order of contiguous values, the second along the reduced axes alone.
void ColumnLayout::number_elements() {
  constexpr std::int64_t kMaxColumns = std::numeric_limits<std::int32_t>::max();
  std::int64_t columns = 1;
  std::uint64_t flat = 1;
  std::uint64_t reduced = 1;
  for (int axis = space_.rank - 1; axis > 0; --axis) {
    const std::int64_t extent = axis == space_.ragged ? space_.segments.rows : space_.extents[axis];
    if (axis != space_.ragged) {
      if (extent > kMaxColumns / columns)
        reject("the regular axes must have fewer than 2^31 elements between them");
      columns *= std::max<std::int64_t>(extent, 1);
    }
    numberings_[0][axis] = static_cast<std::int64_t>(flat);
    flat *= extent;
    if (!space_.reduced[axis]) continue;
    numberings_[1][axis] = static_cast<std::int64_t>(reduced);
    reduced *= extent;
  }
}

void ColumnLayout::merge_axes(bool may_fold_vector) {
  FixedList<Dim, JaggedTensor::kMaxRank> axes;
  for (int axis = 0; axis < space_.rank; ++axis) {
    const std::int64_t extent = space_.extents[axis];
    if (!space_.is_regular(axis) || extent == 1) continue;
    axes.add(Dim{axis, extent, space_.reduced[axis]});
    folds_nothing_ |= extent == 0 && space_.reduced[axis];
  }
  if (axes.empty()) return;
  const auto closeness = [&](const Dim& dim) {
    const std::int64_t step = std::abs(lead_->strides[dim.axis]);
    return std::pair(step == 0 ? std::numeric_limits<std::int64_t>::max() : step, -dim.axis);
  };
  const bool first_kind = may_fold_vector && std::ranges::min(axes, {}, closeness).folded;
  std::ranges::sort(axes, {}, [&](const Dim& dim) {
    return std::pair(dim.folded != first_kind, closeness(dim));
  });

  for (const Dim& dim : axes) {
    if (dim.folded && folds_nothing_) continue;
    Dim* const last = dims_.empty() ? nullptr : dims_.end() - 1;
    bool merges = last != nullptr && last->folded == dim.folded;
    const auto continues = [&](int member) {
      return stride(member, dim.axis) == stride(member, last->axis) * last->extent;
    };
    for (int i = 0; i < space_.placements.size(); ++i) merges = merges && continues(i);
    if (merges && continues(kFlatIndex) && continues(kReducedIndex)) {
      last->extent *= dim.extent;
    } else {
      dims_.add(dim);
    }
  }
}

void ColumnLayout::choose_walk() {
  if (space_.scope != Scope::kRow) {
    walk_.axis = space_.ragged;
  } else if (const Dim* folded = std::ranges::find_if(dims_, &Dim::folded); folded != dims_.end()) {
    walk_ = *folded;
    dims_.erase(folded);
  }
}

bool ColumnLayout::allows_vector(const Placement& placement, int vector) const {
  const JaggedTensor& tensor = placement.argument->tensor;
  const std::int64_t item = placement.strides[innermost_.axis];
  if (item != 1) return item == 0;
  const int size = size_of(placement.form.dtype);
  // Only the low bits matter, so negative strides may wrap.
  auto offsets = reinterpret_cast<std::uintptr_t>(tensor.values().data());
  const auto include = [&](std::int64_t step) {
    offsets |= static_cast<std::uintptr_t>(step) * size;
  };
  for (const int axis : {0, space_.ragged}) include(placement.strides[axis]);
  for (int axis = 0; axis < placement.subscripts; ++axis) include(tensor.stride(axis));
  for (const Dim& dim : dims_) {
    if (dim.axis != innermost_.axis) include(placement.strides[dim.axis]);
  }
  if (walk_.axis >= 0 && walk_.axis != innermost_.axis) include(placement.strides[walk_.axis]);
  return offsets % std::min(vector * size, device::kWidestAccess) == 0;
}

// The narrowest operand that moves with the walk gets whole accesses.
void ColumnLayout::choose_vector() {
  int& vector = traversal_.vector;
  vector = 1;
  for (int i = 0; i < space_.placements.size(); ++i) {
    const codegen::OperandForm form = form_of(i);
    if (form.splat || (form.fixed && !form.is_table())) continue;
    vector = std::max(vector, device::kWidestAccess / size_of(form.dtype));
  }
  vector = std::min(vector, codegen::Traversal::kWidestVector);
  const auto allows = [&](const Placement& placement) { return allows_vector(placement, vector); };
  while (vector > 1 &&
         (innermost_.extent % vector != 0 || !std::ranges::all_of(space_.placements, allows)))
    vector /= 2;
}

codegen::OperandForm ColumnLayout::form_of(int operand) const {
  const Placement& placement = space_.placements[operand];
  codegen::OperandForm form = placement.form;
  form.splat = item_stride(operand) == 0;
  form.fixed = form.reduced || (walk_.axis >= 0 && !space_.spans(placement, walk_.axis));
  return form;
}

codegen::WalkSizes ColumnLayout::sizes(int vector) const {
  const auto vectors_in = [&](const Dim& dim) {
    return static_cast<device::u32>(dim.axis == innermost_.axis ? dim.extent / vector : dim.extent);
  };
  device::Columns columns{
      {1, 1, 1, 1}, 1, folds_nothing_ ? 0U : 1U, folds_nothing_ ? 0 : walk_.extent};
  for (int i = 0; const Dim& dim : dims_) {
    columns.extents[i++] = vectors_in(dim);
    (dim.folded ? columns.folded : columns.kept) *= vectors_in(dim);
    if (dim.folded) columns.folded_elements *= dim.extent;
  }
  const auto distance = [&](int axis) { return axis < 0 ? 0 : std::abs(lead_->strides[axis]); };
  return {.segments = space_.segments,
          .columns = columns,
          .row_steps = static_cast<int>(vectors_in(walk_)),
          .lanes_follow_walk =
              distance(walk_.axis) != 0 && distance(walk_.axis) <= distance(innermost_.axis),
          .writes_elements = std::ranges::any_of(space_.placements, [](const Placement& placement) {
            return placement.form.writes_elements();
          })};
}

device::Strides ColumnLayout::strides_of(int member, int vector) const {
  const auto between_vectors = [&](const Dim& dim) {
    return stride(member, dim.axis) * (dim.axis == innermost_.axis ? vector : 1);
  };
  device::Strides strides{};
  strides.origin = strides.position = stride(member, space_.ragged);
  if (member == kReducedIndex && space_.scope != Scope::kBatch) strides.origin = 0;
  if (member < kFlatIndex && space_.placements[member].form.addressing > Addressing::kOther)
    strides.origin = stride(member, 0);
  strides.step = between_vectors(walk_);
  std::ranges::transform(dims_, strides.columns, between_vectors);
  return strides;
}

device::Numbering ColumnLayout::numbering(int member, int vector) const {
  return {strides_of(member, vector), item_stride(member)};
}

}  // namespace kiln::runtime
