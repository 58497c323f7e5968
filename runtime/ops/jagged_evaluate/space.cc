#include "runtime/ops/jagged_evaluate/space.h"

#include <algorithm>
#include <limits>
#include <string>
#include <vector>

#include "codegen/expression/lexer.h"
#include "runtime/support/reject.h"

namespace kiln::runtime {
namespace {

using codegen::expression::count_subscripts;
using device::Addressing;
using device::Scope;

// Jagged, and not a table.
bool has_rows(const Placement& placement) {
  return placement.argument->tensor.is_jagged() && placement.subscripts == 0;
}

void check_subscripts(const JaggedTensor& tensor, int subscripts) {
  if (subscripts == 0) return;
  if (!tensor) reject("{} is a number, and cannot have subscripts", tensor.values().name());
  if (subscripts > device::kMaxSubscripts)
    reject("{} has {} subscripts, but may have {}", tensor.values().name(), subscripts,
           device::kMaxSubscripts);
  if (subscripts > tensor.rank())
    tensor.reject_shape(fmt::format("have an axis for each of its {} subscripts", subscripts));
  if (tensor.is_jagged() && subscripts <= tensor.ragged_axis())
    tensor.reject_shape("have subscripts as far as its ragged axis, or none");
}

}  // namespace

int Space::rank_of(const Request& request) {
  int jagged = 0;
  int dense = 0;
  for (const Argument& argument : request.arguments) {
    if (!argument.tensor) continue;
    const int subscripts = count_subscripts(request.expression, argument.name());
    int& most = argument.tensor.is_jagged() && subscripts == 0 ? jagged : dense;
    most = std::max(most, argument.tensor.rank() - subscripts);
  }
  return jagged > 0 ? jagged : dense;
}

Space::Space(const Request& request) {
  for (const Argument& argument : request.arguments) {
    const int subscripts = count_subscripts(request.expression, argument.name());
    check_subscripts(argument.tensor, subscripts);
    placements.add(Placement{&argument, subscripts});
  }
  find_axes(request);
  for (Placement& placement : placements) place(placement);
  choose_segments();
  for (const Placement& placement : placements) broadcast(placement);
  if (structure_ == nullptr) {
    segments.count = static_cast<int>(extents[0]);
    segments.equal_length = extents[ragged];
    segments.rows = extents[0] * extents[ragged];
  }
  for (Placement& placement : placements) classify(placement);
}

void Space::find_axes(const Request& request) {
  rank = rank_of(request);
  const auto* widest = std::ranges::find_if(placements, [&](const Placement& placement) {
    return has_rows(placement) && placement.argument->tensor.rank() == rank;
  });
  extents.fill(1);
  if (widest != placements.end()) {
    ragged = widest->argument->tensor.ragged_axis();
    extents[0] = widest->argument->tensor.extent(0);
  } else {
    hidden_ = rank == 0 ? 2 : 1;
    rank += hidden_;
  }
  reduced = request.dims << hidden_;
  if (reduced[0] && !reduced[ragged])
    reject("dims has the batch axis, and so must have the ragged axis {} too", ragged);
  // A result of no axes at all is that of each element alone.
  if (reduced.any() || std::ranges::count(request.arguments, Fit::kResult, &Argument::fit) > 0)
    scope = reduced[0] ? Scope::kBatch : reduced[ragged] ? Scope::kSegment : Scope::kRow;
}

// Axes are matched from the last, as for broadcasting. A result may lack those that are reduced.
void Space::place(Placement& placement) const {
  const Argument& argument = *placement.argument;
  const JaggedTensor& tensor = argument.tensor;
  placement.extents.fill(1);
  if (!tensor) return;
  const int own_rank = tensor.rank() - placement.subscripts;
  const bool may_be_result =
      argument.fit == Fit::kResult ||
      (argument.fit == Fit::kAny && argument.written && placement.subscripts == 0);
  const bool is_squeezed =
      may_be_result && own_rank == rank - hidden_ - static_cast<int>(argument.reduced.count());
  const Axes skipped = is_squeezed ? argument.reduced << hidden_ : Axes();
  if (own_rank > rank) tensor.reject_shape(fmt::format("have at most {} dimensions", rank));

  for (int axis = rank - 1, own = tensor.rank() - 1; axis >= 0 && own >= placement.subscripts;
       --axis) {
    if (skipped[axis]) continue;
    if (has_rows(placement) &&
        ((own == 0) != (axis == 0) || (own == tensor.ragged_axis()) != (axis == ragged)))
      tensor.reject_shape(fmt::format("have {} dimensions, with axis {} ragged", rank, ragged));
    placement.present.set(axis);
    placement.extents[axis] = tensor.extent(own);
    placement.strides[axis] = tensor.stride(own--);
  }
}

// An output's structure comes first, as its holes must be filled.
void Space::choose_segments() {
  longest = std::numeric_limits<std::int64_t>::max();
  for (const Placement& placement : placements) {
    const Argument& argument = *placement.argument;
    if (!argument.written || placement.subscripts > 0) continue;
    if (argument.tensor.is_jagged() && structure_ == nullptr) structure_ = &argument.tensor;
    is_padded |= !argument.tensor.is_jagged() && !reduced[ragged] && argument.fit != Fit::kResult;
  }
  is_padded &= structure_ == nullptr;
  const auto* input = std::ranges::find_if(placements, has_rows);
  if (structure_ == nullptr && !is_padded && input != placements.end())
    structure_ = &input->argument->tensor;
  if (structure_ == nullptr) return;
  segments = structure_->segments();
  extents[ragged] = segments.rows;
}

void Space::broadcast(const Placement& placement) {
  const Argument& argument = *placement.argument;
  for (int axis = 0; axis < rank; ++axis) {
    const std::int64_t extent = placement.extents[axis];
    if (axis == ragged && has_rows(placement)) continue;
    if (axis == ragged && structure_ != nullptr) {
      if (extent != 1 || argument.fit == Fit::kWhole) longest = std::min(longest, extent);
    } else if (extents[axis] == 1 && axis != 0) {
      extents[axis] = extent;
    } else if (extent != extents[axis] && (extent != 1 || (axis == 0 && has_rows(placement)))) {
      argument.tensor.reject_shape(
          fmt::format("agree with the other operands, which have extent {} along axis {}",
                      extents[axis], axis - hidden_));
    }
  }
}

bool Space::spans(const Placement& placement, int axis) const {
  if (axis == ragged && has_rows(placement)) return true;
  if (axis == ragged && structure_ != nullptr) return placement.extents[axis] != 1;
  return placement.present[axis] && placement.extents[axis] == extents[axis];
}

bool Space::has_shape(const Placement& placement, Axes without) const {
  for (int axis = hidden_; axis < rank; ++axis) {
    if (without[axis]) {
      if (placement.extents[axis] != 1 || (axis == ragged && has_rows(placement))) return false;
    } else if (axis == ragged && structure_ != nullptr) {
      const bool may_be_padded = !placement.argument->written && without.none();
      if (!has_rows(placement) && !(may_be_padded && placement.present[axis])) return false;
    } else if (!spans(placement, axis)) {
      return false;
    }
  }
  return true;
}

void Space::classify(Placement& placement) {
  const Argument& argument = *placement.argument;
  const JaggedTensor& tensor = argument.tensor;
  codegen::OperandForm& form = placement.form;
  if (!tensor) {
    const bool is_real = std::holds_alternative<double>(argument.number);
    form = {is_real ? DType::kFloat32 : DType::kInt64, Addressing::kNumber};
    return;
  }
  form = {tensor.values().dtype(), Addressing::kDense, argument.written};
  if (placement.subscripts > 0) {
    form.addressing = tensor.is_jagged() ? Addressing::kJaggedTable : Addressing::kTable;
  } else if (tensor.is_jagged()) {
    const bool shares = structure_ != nullptr && tensor.shares_structure_with(*structure_);
    form.addressing = shares ? Addressing::kJagged : Addressing::kOther;
    if (!shares && argument.written)
      reject("{} must have the very offsets and lengths that {} has", argument.name(),
             structure_->values().name());
  }

  const bool is_output = argument.written && placement.subscripts == 0;
  const bool is_whole = argument.fit != Fit::kResult && has_shape(placement, {});
  if (argument.fit == Fit::kWhole && !is_whole) reject_shape(placement, "");
  if ((argument.fit == Fit::kResult || (is_output && !is_whole)) &&
      !has_shape(placement, argument.reduced << hidden_)) {
    reject_shape(placement, argument.reduced.none() ? "" : ", with dims left out or of extent 1");
  }
  form.reduced = reduced.any() && !(is_output && is_whole);
  const bool is_result = argument.fit == Fit::kResult && argument.reduced << hidden_ == reduced;
  for (int axis = 0; axis < rank && !is_output && !is_result; ++axis)
    form.reduced &= !reduced[axis] || !spans(placement, axis);
}

void Space::reject_shape(const Placement& placement, std::string_view rule) const {
  std::vector<std::string> shape;
  for (int axis = hidden_; axis < rank; ++axis)
    shape.push_back(axis == ragged && structure_ != nullptr ? "j" : std::to_string(extents[axis]));
  placement.argument->tensor.reject_shape(
      fmt::format("have shape [{}]{}", fmt::join(shape, ", "), rule));
}

}  // namespace kiln::runtime
