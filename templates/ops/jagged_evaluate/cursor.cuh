// A thread's pointers into the operands, as it walks one vector of columns down a chunk of rows.
#pragma once

#include "templates/expression/stored.cuh"
#include "templates/ops/jagged_evaluate/arguments.h"
#include "templates/segments/segments.cuh"

namespace kiln::device {

template <class... Items>
struct List {};

// The compile-time description of an operand. kItems is the elements in its vector, or 1 if one
// element is broadcast over the vector. kMoves says that it changes from step to step.
template <int kIndex, class T, Addressing kHow, int kItems, bool kMoves, bool kWritten>
struct Access {
  using Element = T;
  using Vector = Stored<T, kItems>;
  static constexpr int kNumber = kIndex;
  static constexpr Addressing kAddressing = kHow;
  static constexpr int kCount = kItems;
  static constexpr bool kWalks = kMoves;
  static constexpr bool kIsTable = kHow == Addressing::kTable || kHow == Addressing::kJaggedTable;
  static constexpr bool kIsGathered = kIsTable && !kWritten && kItems > 1;
  static constexpr bool kIsFetched = !kWritten && !kIsTable && kHow != Addressing::kNumber;
};

// A run of rows in one segment. Steps from `steps` to `extent` are in a hole or a bad segment.
struct Chunk {
  Segment segment;
  int number;    // Of the segment.
  i64 position;  // Of its first row, from the segment's start.
  int steps;
  int extent;
  bool counts;   // It contributes to a result, as even an empty segment does.
  bool opens;    // It is the first chunk of its segment or row.
  bool is_part;  // It is part of a long segment.
};

// Where a thread works: a chunk, and the coordinates of one vector of columns in it.
template <class Spec>
struct ChunkCoord {
  const Walk& walk;
  const Operand* operands;
  const Chunk& chunk;
  u32 coordinates[Spec::kColumnDims];

  KILN_DEVICE ChunkCoord(const Walk& walk, const Operand* operands, const Chunk& chunk, u32 column)
      : walk(walk), operands(operands), chunk(chunk) {
#pragma unroll
    for (int dim = 0; dim + 1 < Spec::kColumnDims; ++dim) {
      coordinates[dim] = column % walk.columns.extents[dim];
      column /= walk.columns.extents[dim];
    }
    coordinates[Spec::kColumnDims - 1] = column;
  }

  KILN_DEVICE i64 column_offset(const Strides& strides) const {
    i64 offset = 0;
#pragma unroll
    for (int dim = 0; dim < Spec::kColumnDims; ++dim)
      offset += coordinates[dim] * strides.columns[dim];
    return offset;
  }

  KILN_DEVICE i64 offset(const Strides& strides, i64 origin) const {
    return origin * strides.origin + chunk.position * strides.position + column_offset(strides);
  }
};

// The steps that a thread takes: first, first + stride, and so on.
struct ThreadSteps {
  int first;
  int stride;
};

// One operand's running pointer. Recomputing each address would cost more than most expressions do.
template <class A>
class Cursor {
 public:
  using Element = typename A::Element;
  using Vector = typename A::Vector;

  template <class Spec>
  KILN_DEVICE Cursor(const ChunkCoord<Spec>& coord, ThreadSteps steps)
      : operand_(coord.operands[A::kNumber]) {
    if constexpr (A::kAddressing != Addressing::kNumber) {
      const Chunk& chunk = coord.chunk;
      const Strides& strides = operand_.strides;
      Segment segment = chunk.segment;
      if constexpr (A::kAddressing == Addressing::kOther) {
        segment = segment_at(operand_.segments, chunk.number, coord.walk.fault);
        const i64 rows = min<i64>(max<i64>(segment.length - chunk.position, 0), chunk.steps);
        end_ = Spec::kScope == Scope::kRow && rows > 0 ? chunk.steps : static_cast<int>(rows);
      }
      length_ = segment.length;
      here_ = static_cast<Element*>(operand_.data) +
              (A::kAddressing == Addressing::kDense || A::kIsTable
                   ? coord.offset(strides, chunk.number)
                   : (segment.start + chunk.position) * strides.position +
                         coord.column_offset(strides));
      if constexpr (A::kWalks) {
        here_ += steps.first * strides.step;
        stride_bytes_ = steps.stride * strides.step * i64{sizeof(Element)};
      } else if constexpr (A::kIsFetched) {
        held_ = load<false>(0, 0);
      }
    }
  }

  KILN_DEVICE const Operand& operand() const { return operand_; }
  KILN_DEVICE i64 length() const { return length_; }

  // `ahead` counts this thread's own steps from where the cursor is.
  KILN_DEVICE Element* address(int ahead) const {
    return reinterpret_cast<Element*>(reinterpret_cast<char*>(here_) + ahead * stride_bytes_);
  }
  KILN_DEVICE void advance(int ahead) { here_ = address(ahead); }

  template <bool kLastUse>
  KILN_DEVICE Vector fetch(int ahead, int step) const {
    return A::kIsFetched && A::kWalks ? load<kLastUse>(ahead, step) : Vector{};
  }

  // The vector of an operand that is the same at every step, loaded once.
  KILN_DEVICE const Vector& held() const { return held_; }

  KILN_DEVICE void prefetch(int ahead) const {
    if constexpr (A::kIsFetched && A::kWalks && A::kAddressing != Addressing::kOther)
      prefetch_line(address(ahead));
  }

 private:
  template <bool kLastUse>
  KILN_DEVICE Vector load(int ahead, int step) const {
    if (A::kAddressing == Addressing::kOther && step >= end_) return {};
    return Vector::template load<kLastUse>(address(ahead));
  }

  const Operand& operand_;
  Element* here_ = nullptr;
  i64 stride_bytes_ = 0;
  i64 length_ = 0;
  int end_ = 0;  // With Addressing::kOther, steps from here on read as 0.
  Vector held_ = {};
};

template <class A>
struct Fetched {
  typename A::Vector vector;
};

template <class... All>
struct Cursors : Cursor<All>... {
  static constexpr bool kGathers = (All::kIsGathered || ...);

  // What one step reads, apart from tables.
  struct Inputs : Fetched<All>... {};

  template <class Spec>
  KILN_DEVICE Cursors([[maybe_unused]] const ChunkCoord<Spec>& coord,
                      [[maybe_unused]] ThreadSteps steps)
      : Cursor<All>(coord, steps)... {}

  template <bool kLastUse>
  KILN_DEVICE Inputs fetch_all([[maybe_unused]] int ahead, [[maybe_unused]] int step) const {
    return {Fetched<All>{Cursor<All>::template fetch<kLastUse>(ahead, step)}...};
  }

  KILN_DEVICE void prefetch_all([[maybe_unused]] int ahead) const {
    (Cursor<All>::prefetch(ahead), ...);
  }
  KILN_DEVICE void advance_all([[maybe_unused]] int ahead) { (Cursor<All>::advance(ahead), ...); }
};

}  // namespace kiln::device
