#include "runtime/core/row_layout.h"

#include <algorithm>
#include <limits>
#include <span>

#include "runtime/support/reject.h"

namespace kiln::runtime {

using device::kMaxRowDims;

Shape leading_dimensions(const Tensor& rows, const char* elements) {
  if (!rows) reject("{} must be given", rows.name());
  if (rows.rank() == 0 || rows.width() < 1 || rows.width() > 1 << 30)
    rows.reject_shape(fmt::format("end in a dimension of 1 to 2^30 {}", elements));
  return rows.shape().first(rows.rank() - 1);
}

std::int64_t count_rows(const Tensor& tensor, Shape leading) {
  std::int64_t rows = 1;
  for (const std::int64_t extent : leading) rows *= extent;
  if (rows > std::numeric_limits<std::int32_t>::max())
    tensor.reject_shape("have fewer than 2^31 rows");
  return rows;
}

void RowLayout::add(const Tensor& tensor, device::RowView& view) {
  if (!tensor) return;
  view.data = tensor.data();
  members_.at(count_++) = {&tensor, &view};
}

device::RowShape RowLayout::finish() const {
  device::RowShape shape{.rows = 1, .extents = {1, 1, 1, 1}};
  if (std::ranges::find(leading_, 0) != leading_.end()) return {.rows = 0, .extents = {0, 1, 1, 1}};

  const std::span members(members_.data(), count_);
  int merged = -1;
  for (int dim = static_cast<int>(leading_.size()) - 1; dim >= 0; --dim) {
    const auto extent = static_cast<device::u32>(leading_[dim]);
    if (extent == 1) continue;
    const auto continues = [&](const Member& member) {
      return member.tensor->stride(dim) == member.view->strides[merged] * shape.extents[merged];
    };
    if (merged < 0 || !std::ranges::all_of(members, continues)) {
      if (++merged == kMaxRowDims) {
        reject(
            "the strides of the leading dimensions {} leave more than {} that cannot be merged; "
            "make the tensors contiguous",
            text_of(leading_), kMaxRowDims);
      }
      for (const Member& member : members)
        member.view->strides[merged] = member.tensor->stride(dim);
    }
    shape.extents[merged] *= extent;
    shape.rows *= extent;
  }
  return shape;
}

device::Alignment alignment_of(const device::RowView& input, const device::RowView& output,
                               DType dtype) {
  // Only the low bits matter, so negative strides and differences may wrap.
  auto offsets = reinterpret_cast<std::uintptr_t>(input.data);
  std::uintptr_t differences = offsets - reinterpret_cast<std::uintptr_t>(output.data);
  for (int dim = 0; dim < kMaxRowDims; ++dim) {
    offsets |= static_cast<std::uintptr_t>(input.strides[dim]) * size_of(dtype);
    differences |=
        static_cast<std::uintptr_t>(input.strides[dim] - output.strides[dim]) * size_of(dtype);
  }
  if (output.data != nullptr && differences % device::kWidestAccess != 0)
    return device::Alignment::kAny;
  return offsets % device::kWidestAccess == 0 ? device::Alignment::kAligned
                                              : device::Alignment::kShifted;
}

}  // namespace kiln::runtime
