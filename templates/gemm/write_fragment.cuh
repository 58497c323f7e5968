// Epilogue helpers that store an accumulator fragment, clipped to some rows and columns. Call them
// on whole warps.
#pragma once

#include "templates/gemm/fragment.cuh"

namespace kiln::device {

inline constexpr int kStrip = 64;
using Strip = Fragment<kStrip>;

// Calls visit(a copy of the strip, its first column) for each 64 columns. Code with branches would
// otherwise keep two versions of the whole fragment live, and spill.
template <int kColumns, class Visit>
KILN_DEVICE void for_each_strip(const Fragment<kColumns>& fragment, Visit visit) {
#pragma unroll
  for (int column = 0; column < kColumns; column += kStrip) {
    Strip strip;
#pragma unroll
    for (int i = 0; i < kStrip / 2; ++i) strip.sums[i] = fragment.sums[column / 2 + i];
    visit(strip, column);
  }
}

// The fragment, with zeros after it up to a whole strip.
template <int kColumns>
KILN_DEVICE auto in_whole_strips(const Fragment<kColumns>& fragment) {
  Fragment<ceil_div(kColumns, kStrip) * kStrip> wider = {};
#pragma unroll
  for (int i = 0; i < kColumns / 2; ++i) wider.sums[i] = fragment.sums[i];
  return wider;
}

// Stores 16-byte vectors, up to the one that reaches `columns`. start_of(row) must be aligned.
template <class T, int kColumns, class StartOf>
KILN_DEVICE void write_vectors(Fragment<kColumns>& fragment, WarpBuffer& buffer, StartOf start_of,
                               int rows, int columns) {
  constexpr int kRun = WarpBuffer::kPerRow<T>;
#pragma unroll
  for (int first = 0; first < Fragment<kColumns>::kPerRow; first += kRun) {
    buffer.put<T>(0, fragment.template run<kRun>(0, first));
    buffer.put<T>(1, fragment.template run<kRun>(1, first));
    buffer.store<T>([&](int row) { return start_of(row) + 4 * first; }, rows, columns - 4 * first);
  }
}

// The same for a fragment that crosses no edge, with less arithmetic.
template <class T, int kColumns>
KILN_DEVICE void write_whole(Fragment<kColumns>& fragment, WarpBuffer& buffer, T* corner,
                             i64 stride) {
  constexpr int kRun = WarpBuffer::kPerRow<T>;
  corner += WarpBuffer::own_offset<T>(stride);
#pragma unroll
  for (int first = 0; first < Fragment<kColumns>::kPerRow; first += kRun) {
    buffer.put<T>(0, fragment.template run<kRun>(0, first));
    buffer.put<T>(1, fragment.template run<kRun>(1, first));
    buffer.store_whole(corner + 4 * first, stride);
  }
}

// The scalar path, for a result at any alignment. It calls visit(row, column, value) with a column
// to each lane. To keep the code small, only reading the registers is unrolled.
template <int kColumns, class Visit>
KILN_DEVICE void for_each_element(Fragment<kColumns>& fragment, WarpBuffer& buffer, int rows,
                                  int columns, Visit visit) {
  constexpr int kRun = WarpBuffer::kPerRow<float>;
#pragma unroll 1
  for (int first = 0; first < Fragment<kColumns>::kPerRow; first += kRun) {
#pragma unroll
    for (int run = 0; run < Fragment<kColumns>::kPerRow; run += kRun) {
      if (run != first) continue;
      buffer.put<float>(0, fragment.template run<kRun>(0, run));
      buffer.put<float>(1, fragment.template run<kRun>(1, run));
    }
    sync_warp();  // Every lane has put its values.
    const int column = 4 * first + lane_index();
    const int count = column < columns ? min(kFragmentRows, rows) : 0;
#pragma unroll 1
    for (int row = 0; row < count; ++row)
      visit(row, column, *buffer.at<float>(row, lane_index() * sizeof(float)));
    sync_warp();  // The next strip may overwrite them.
  }
}

}  // namespace kiln::device
