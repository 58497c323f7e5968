#pragma once

#include "templates/common/pack.cuh"

namespace kiln::device {

// Consecutive elements of a row. An absent chunk lies past the row's end and holds -inf; it is
// visited so that a visitor can use the whole warp, and need not branch.
template <int kSize>
struct Chunk {
  static constexpr int kCount = kSize;
  bool present;
  int column;
  Floats<kCount> values;
};

// The chunk at `column` of a row whose stored floats have whole vectors. Past `width` it has NaN.
KILN_DEVICE Chunk<4> load_chunk(const float* row, int column, int width) {
  const Floats<4> stored = Pack<float, 4>::load(row + (column < width ? column : 0)).unpack();
  return {column < width, column,
          stored.generate([&](int i) { return column + i < width ? stored[i] : not_a_number(); })};
}

}  // namespace kiln::device
