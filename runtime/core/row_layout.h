#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "runtime/core/tensor.h"
#include "templates/common/operands.h"
#include "templates/softmax/layout.h"

namespace kiln::runtime {

// All but the last of a tensor that must be present, and have from 1 to 2^30 `elements` in a row.
Shape leading_dimensions(const Tensor& rows, const char* elements);

// The number of rows that these leading dimensions of `tensor` make. Throws past 2^31 - 1.
std::int64_t count_rows(const Tensor& tensor, Shape leading);

// Describes to a kernel several tensors that share their leading dimensions. It merges the
// dimensions that all their strides allow, which usually leaves one.
class RowLayout {
 public:
  explicit RowLayout(Shape leading) : leading_(leading) {}

  // `view` is complete after finish(). An absent tensor leaves it empty.
  void add(const Tensor& tensor, device::RowView& view);

  // Throws if more than kMaxRowDims dimensions remain.
  device::RowShape finish() const;

 private:
  static constexpr std::size_t kMaxViews = 16;

  struct Member {
    const Tensor* tensor;
    device::RowView* view;
  };

  Shape leading_;
  std::array<Member, kMaxViews> members_;
  std::size_t count_ = 0;
};

// Where the rows of `input` and `output` start. An empty view is no output.
device::Alignment alignment_of(const device::RowView& input, const device::RowView& output,
                               DType dtype);

}  // namespace kiln::runtime
