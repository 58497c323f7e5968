// A GEMM's operand tiles in shared memory, and the ring of pipeline stages. Both main loops use
// TMA's 128-byte swizzled layout.
#pragma once

#include "templates/common/matrix.h"
#include "templates/primitives.cuh"

namespace kiln::device {

template <class T>
inline constexpr int kPerLine = kLineBytes / sizeof(T);

// An operand tile of kRowCount (M or N) by kDepthCount (K), in swizzled boxes that are one line
// wide. A box has a line for each row, or, if the operand is transposed, for each k. The last box
// may be wider than what is left.
template <class T, int kRowCount, bool kIsTransposed, int kDepthCount = kPerLine<T>>
struct StagedOperand {
  using Element = T;
  static constexpr bool kTransposed = kIsTransposed;
  static constexpr int kRows = kRowCount;
  static constexpr int kDepth = kDepthCount;
  static constexpr int kLine = kPerLine<T>;
  static constexpr int kColumns = kTransposed ? kRows : kDepth;  // As it is stored.
  static constexpr int kBoxes = (kColumns + kLine - 1) / kLine;
  static constexpr int kBoxLines = kTransposed ? kDepth : kRows;
  static constexpr int kBoxBytes = kBoxLines * kLineBytes;

  // The same memory, with its rows taken as K.
  using Transposed = StagedOperand<T, kDepth, !kTransposed, kRows>;

  struct Corner {
    int row;
    int column;
  };

  // Where a box starts in the matrix as it is stored in global memory.
  KILN_DEVICE static Corner corner(int box, int first_row, int step) {
    return kTransposed ? Corner{step * kDepth, first_row + box * kLine}
                       : Corner{first_row, step * kDepth + box * kLine};
  }

  // The byte offset of k = `depth`, before swizzling.
  KILN_DEVICE static constexpr int bytes_to(int depth) {
    return kTransposed ? depth * kLineBytes : depth / kLine * kBoxBytes + depth % kLine * sizeof(T);
  }

  KILN_DEVICE Transposed& transposed() { return *reinterpret_cast<Transposed*>(this); }

  KILN_DEVICE T* in_box(int box, int line, int position) {
    constexpr int kUnit = kWidestAccess / sizeof(T);
    return &lines[box * kBoxLines + line][position ^ (line & 7) * kUnit];
  }

  // An element of the 16 x 16 square that starts at `top` and `left`, as the tile is stored. The
  // swizzle is an exclusive or, so the part within the square is the same for every square.
  KILN_DEVICE T* in_square(u32 top, u32 left, u32 line, u32 position) {
    const u32 within = line * kLineBytes + (position * u32{sizeof(T)} ^ line % 8 * kWidestAccess);
    const u32 start = left / kLine * kBoxBytes + top * kLineBytes;
    return reinterpret_cast<T*>(reinterpret_cast<char*>(lines) + start +
                                (within ^ left % kLine * u32{sizeof(T)}));
  }

  KILN_DEVICE T* at(u32 row, u32 depth) {
    if (kTransposed) return in_box(row / kLine, depth, row % kLine);
    return kBoxes == 1 ? in_box(0, row, depth) : in_box(depth / kLine, row, depth % kLine);
  }

  alignas(8 * kLineBytes) T lines[kBoxes * kBoxLines][kLine];
};

// One pipeline stage: the tiles of A and B for one step along K.
template <class Spec>
struct Stage {
  StagedOperand<typename Spec::Element, Spec::kTileRows, Spec::kATransposed> a;
  StagedOperand<typename Spec::Element, Spec::kTileColumns, Spec::kBTransposed> b;
};

// Pipeline state: an index in a ring of kCount stages, and the phase parity of their mbarriers.
template <int kCount>
struct Ring {
  u32 stage = 0;
  u32 parity = 0;

  KILN_DEVICE void next() {
    if (++stage == kCount) *this = {0, parity ^ 1};
  }

  KILN_DEVICE void skip(u32 steps) {
    *this = {(stage + steps) % kCount, parity ^ ((stage + steps) / kCount & 1)};
  }
};

}  // namespace kiln::device
