#pragma once

#include <cstddef>
#include <cstdint>

#include "codegen/ops/linear_cross_entropy/schedule.h"
#include "templates/common/matrix.h"

namespace kiln::runtime {

// Null if the matrix is.
inline device::Matrix part_of(const device::Matrix& matrix, codegen::DType dtype, int top, int left,
                              int rows, int columns) {
  auto* const data = static_cast<std::byte*>(matrix.data);
  return {data == nullptr ? nullptr : data + (top * matrix.stride + left) * size_of(dtype),
          matrix.stride, rows, columns};
}

// The memory that a LinearSchedule's regions lie in.
class LinearWorkspace {
 public:
  // Buffers are aligned to 128 bytes, so up to this many bytes of the given memory are skipped.
  static constexpr std::size_t kSlack = device::kLineBytes;

  explicit LinearWorkspace(void* memory)
      : start_(static_cast<std::byte*>(memory) +
               -reinterpret_cast<std::uintptr_t>(memory) % kSlack) {}

  // Null for a region that is not needed.
  template <class T>
  T* at(const codegen::Region& region) const {
    return region.rows == 0 ? nullptr : reinterpret_cast<T*>(start_ + region.offset);
  }

  device::Matrix matrix(const codegen::Region& region, std::int64_t columns) const {
    return {at<void>(region), region.stride, static_cast<int>(region.rows),
            static_cast<int>(columns)};
  }

 private:
  std::byte* start_;
};

}  // namespace kiln::runtime
