// The order of a row's elements, for argmax and top-k. Ties go to the lowest column.
#pragma once

#include "templates/softmax/chunk.cuh"

namespace kiln::device {

// A value and its column, packed into a sort key that is larger the better it ranks. The default
// key is empty, and ranks last.
struct Ranked {
  u64 key = 0;

  KILN_DEVICE static Ranked of(float value, int column) {
    const u32 bits = bits_of(value + 0.0F);  // The addition turns -0 into +0.
    const u32 ordered = (bits & kSign) != 0 ? ~bits : bits | kSign;
    return {u64{ordered} << 32 | ~static_cast<u32>(column)};
  }

  // Every element with this value ranks above it.
  KILN_DEVICE static Ranked lowest_with(float value) { return of(value, 0x7fffffff); }

  // NaNs are passed over.
  template <int kCount>
  KILN_DEVICE static Ranked best_of(const Chunk<kCount>& chunk) {
    const float max = chunk.values.max();
    int position = -1;
#pragma unroll
    for (int i = kCount - 1; i >= 0; --i) position = chunk.values[i] == max ? i : position;
    return chunk.present && position >= 0 ? of(max, chunk.column + position) : Ranked{};
  }

  // The empty key has column -1 and value NaN.
  KILN_DEVICE int column() const { return static_cast<int>(~static_cast<u32>(key)); }
  KILN_DEVICE float value() const {
    const auto ordered = static_cast<u32>(key >> 32);
    return float_from_bits((ordered & kSign) != 0 ? ordered ^ kSign : ~ordered);
  }

  // The same element in a row that has `columns` more before it.
  KILN_DEVICE Ranked moved_by(int columns) const { return {key == 0 ? 0 : key - columns}; }

  KILN_DEVICE bool operator<(const Ranked& other) const { return key < other.key; }

  static constexpr u32 kSign = 0x80000000U;
};

// Calls visit(entry) for each element that ranks at `floor` or above. NaNs are passed over.
template <int kCount, class Visit>
KILN_DEVICE void for_each_reaching(const Chunk<kCount>& chunk, Ranked floor, Visit visit) {
  if (chunk.values.max() < floor.value()) return;
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    const Ranked entry = Ranked::of(chunk.values[i], chunk.column + i);
    if (chunk.values[i] == chunk.values[i] && !(entry < floor)) visit(entry);
  }
}

}  // namespace kiln::device
