// Accumulator fragments, which a GEMM's main loop hands to its epilogue. An epilogue has:
//
//   Arguments                          its part of the kernel's arguments
//   static is_needless(arguments)      whether the whole GEMM can be skipped
//   static prefetch(arguments, coord)  called during the main loop, which hides the latency
//   Epilogue(arguments, coord)
//   run(fragment, buffer)              on whole warps, for each fragment that starts within M
//                                      rounded up to kDepthGranule
#pragma once

#include "templates/common/lanes.cuh"
#include "templates/common/pack.cuh"
#include "templates/gemm/arguments.h"
#include "templates/matrix_primitives.cuh"

namespace kiln::device {

inline constexpr int kFragmentRows = 16;

// The column of a thread's j-th accumulator in a row, relative to that of its first.
KILN_DEVICE constexpr int column_offset(int j) { return j / 2 * 8 + j % 2; }

// A fragment's first row and column in the result, its split-K index, and M.
struct FragmentCoord {
  int row;
  int column;
  int split;
  int result_rows;

  KILN_DEVICE bool is_wanted() const { return row / kDepthGranule * kDepthGranule < result_rows; }

  // This thread's two rows (`half` is 0 or 1), and the column of its j-th accumulator in each.
  KILN_DEVICE int own_row(int half) const { return row + lane_index() / 4 + 8 * half; }
  KILN_DEVICE int own_column(int j) const {
    return column + lane_index() % 4 * 2 + column_offset(j);
  }
};

// A warp's accumulators for 16 rows of a tile, in the layout of mma and wgmma. Four neighbouring
// lanes share each row.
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

// Calls visit(fragment, index) for each. Registers cannot be indexed at run time, so each fragment
// in turn is moved into the first. That costs less than unrolling the epilogue, in compile time and
// in instruction fetches.
template <int kColumns, int kCount, class Visit>
KILN_DEVICE void for_each_fragment(Fragment<kColumns> (&fragments)[kCount], Visit visit) {
#pragma unroll 1
  for (int index = 0; index < kCount; ++index) {
    visit(fragments[0], index);
#pragma unroll
    for (int i = 1; i < kCount; ++i) fragments[i - 1] = fragments[i];
  }
}

// A warp's staging buffer in shared memory. It rearranges a strip of a fragment, 16 rows of one
// 128-byte line, from the accumulator layout into 16 consecutive bytes a lane for coalesced stores.
class alignas(kLineBytes) WarpBuffer {
 public:
  // The values that a thread has in each of its rows of a strip of T.
  template <class T>
  static constexpr int kPerRow = kLineBytes / sizeof(T) / 4;

  template <class T>
  KILN_DEVICE void put(int half, const Floats<kPerRow<T>>& values) {
    if constexpr (kHasStmatrix && sizeof(T) == 2) {
#pragma unroll
      for (int j = 0; j < kPerRow<T>; j += 8) {
        stmatrix(at<T>(lane_index() % 8 + 8 * half, (j / 2 + lane_index() / 8) * kWidestAccess),
                 Pack<T, 8>::round(Floats<8>::generate([&](int i) { return values[j + i]; })).bits);
      }
    } else {
#pragma unroll
      for (int j = 0; j < kPerRow<T>; j += 2) {
        *at<Pack<T, 2>>(lane_index() / 4 + 8 * half, (j * 4 + lane_index() % 4 * 2) * sizeof(T)) =
            Pack<T, 2>::round({values[j], values[j + 1]});
      }
    }
  }

  // The swizzle avoids bank conflicts both in put() and in store().
  template <class T>
  KILN_DEVICE T* at(int row, int byte) {
    const int unit = (row & 3) * 2 + (row >> 2 & 1);
    return reinterpret_cast<T*>(&bytes_[row][byte ^ unit * kWidestAccess]);
  }

  // Stores the strip's first `rows` rows, in 16-byte vectors up to the one that reaches `columns`.
  // start_of(row) is a row's destination.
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

  // The same for a whole strip, with less arithmetic. `first` is where this lane's first vector
  // goes: see own_offset().
  template <class T>
  KILN_DEVICE void store_whole(T* first, i64 stride) {
    constexpr int kVector = kWidestAccess / sizeof(T);
    sync_warp();  // Every lane has put its values.
#pragma unroll
    for (int i = 0; i < 4; ++i, first += 4 * stride)
      Pack<T, kVector>(
          *at<Pack<T, kVector>>(lane_index() / 8 + 4 * i, lane_index() % 8 * kWidestAccess))
          .store(first);
    sync_warp();  // The next strip may overwrite them.
  }

  template <class T>
  KILN_DEVICE static i64 own_offset(i64 stride) {
    return lane_index() / 8 * stride + lane_index() % 8 * (kWidestAccess / sizeof(T));
  }

 private:
  char bytes_[kFragmentRows][kLineBytes];
};

static_assert(sizeof(WarpBuffer) == kWarpBufferBytes);

}  // namespace kiln::device
