// What a main loop hands its epilogue. An epilogue is a class with:
//
//   Arguments                          its part of the launch
//   static bool is_needless(arguments) whether the whole product can be left out
//   static void prefetch(arguments, place)   called during the main loop, which can hide a miss
//   Epilogue(arguments, place)
//   void run(fragment, buffer)         on whole warps, for places that start below the rows' end
//                                      rounded up to kDepthGranule
#pragma once

#include "templates/common/lanes.cuh"
#include "templates/common/pack.cuh"
#include "templates/gemm/arguments.h"

namespace kiln::device {

inline constexpr int kFragmentRows = 16;

// How far a thread's j-th value in a row lies from its first.
KILN_DEVICE constexpr int column_offset(int j) { return j / 2 * 8 + j % 2; }

// Where a fragment lies in the result.
struct FragmentCoord {
  int row;
  int column;
  int split;
  int result_rows;

  KILN_DEVICE bool is_wanted() const { return row / kDepthGranule * kDepthGranule < result_rows; }

  // This thread's two rows, and the column of its j-th value in each.
  KILN_DEVICE int own_row(int half) const { return row + lane_index() / 4 + 8 * half; }
  KILN_DEVICE int own_column(int j) const {
    return column + lane_index() % 4 * 2 + column_offset(j);
  }
};

// 16 rows of a tile, spread over a warp. Four neighbouring lanes share each row.
template <int kColumns>
struct Fragment {
  static constexpr int kPerRow = kColumns / 4;

  KILN_DEVICE float& at(int half, int j) { return sums[j / 2 * 4 + half * 2 + j % 2]; }

  template <int kCount>
  KILN_DEVICE Floats<kCount> run(int half, int first) {
    return Floats<kCount>::generate([&](int j) { return at(half, first + j); });
  }

  float sums[2 * kPerRow];
};

// Calls visit(fragment, index) for each. Registers cannot be indexed, so each fragment in turn is
// moved into the first: that costs less than compiling and fetching an epilogue twice.
template <int kColumns, int kCount, class Visit>
KILN_DEVICE void for_each_fragment(Fragment<kColumns> (&fragments)[kCount], Visit visit) {
#pragma unroll 1
  for (int index = 0; index < kCount; ++index) {
    visit(fragments[0], index);
#pragma unroll
    for (int i = 1; i < kCount; ++i) fragments[i - 1] = fragments[i];
  }
}

// A warp's place to trade a strip of a fragment, one line wide, for 16 consecutive bytes a lane.
class alignas(kLineBytes) WarpBuffer {
 public:
  // The values that a thread has in each of its rows of a strip of T.
  template <class T>
  static constexpr int kPerRow = kLineBytes / sizeof(T) / 4;

  template <class T>
  KILN_DEVICE void put(int half, const Floats<kPerRow<T>>& values) {
#pragma unroll
    for (int j = 0; j < kPerRow<T>; j += 2) {
      *at<Pack<T, 2>>(lane_index() / 4 + 8 * half, (j * 4 + lane_index() % 4 * 2) * sizeof(T)) =
          Pack<T, 2>::round({values[j], values[j + 1]});
    }
  }

  // The swizzle spreads both the puts and the vectors over all banks.
  template <class T>
  KILN_DEVICE T* at(int row, int byte) {
    const int unit = (row & 3) * 2 + (row >> 2 & 1);
    return reinterpret_cast<T*>(&bytes_[row][byte ^ unit * kWidestAccess]);
  }

  // Writes the strip, 16 bytes to each lane, as far as `rows` and the vector that reaches
  // `columns`. start_of(row) is where a row of it goes.
  template <class T, class StartOf>
  KILN_DEVICE void store(StartOf start_of, int rows, int columns) {
    constexpr int kVector = kWidestAccess / sizeof(T);
    const int column = lane_index() % 8 * kVector;
    sync_warp();  // Every lane has put its values.
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int row = lane_index() / 8 + 4 * i;
      const auto vector = *at<Pack<T, kVector>>(row, column * sizeof(T));
      if (row < rows && column < columns) vector.store(start_of(row) + column);
    }
    sync_warp();  // The next strip may overwrite them.
  }

 private:
  char bytes_[kFragmentRows][kLineBytes];
};

static_assert(sizeof(WarpBuffer) == kWarpBufferBytes);

}  // namespace kiln::device
