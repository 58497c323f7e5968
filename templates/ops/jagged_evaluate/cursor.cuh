// A thread's place in each operand, as it walks one vector of columns along a piece.
#pragma once

#include "templates/expression/stored.cuh"
#include "templates/ops/jagged_evaluate/arguments.h"
#include "templates/segments/segments.cuh"

namespace kiln::device {

template <class... Items>
struct List {};

// What a kernel knows of an operand. It has kItems elements in a vector: 1 if they are all one.
template <int kPlace, class T, Addressing kHow, int kItems, bool kMoves, bool kWritten>
struct Access {
  using Element = T;
  using Vector = Stored<T, kItems>;
  static constexpr int kNumber = kPlace;
  static constexpr Addressing kAddressing = kHow;
  static constexpr int kCount = kItems;
  static constexpr bool kWalks = kMoves;
  static constexpr bool kIsTable = kHow == Addressing::kTable || kHow == Addressing::kJaggedTable;
  static constexpr bool kIsFetched = !kWritten && !kIsTable && kHow != Addressing::kNumber;
};

// A run of rows in one segment. Steps from `steps` to `extent` are in a hole or a bad segment.
struct Chunk {
  Segment segment;
  int number;    // Of the segment.
  i64 position;  // Of its first row, from the segment's start.
  int steps;
  int extent;
  bool counts;   // Towards a result, as even an empty segment does.
  bool opens;    // It is the first piece of its segment or row.
  bool is_part;  // Of a long segment.
};

// One vector of columns in a piece.
template <class Spec>
struct Place {
  const Walk& walk;
  const Operand* operands;
  const Chunk& chunk;
  u32 coordinates[Spec::kColumnDims];

  KILN_DEVICE Place(const Walk& walk, const Operand* operands, const Chunk& chunk, u32 column)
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

// The steps that a thread takes: `first`, and on from there `apart` at a time.
struct Steps {
  int first;
  int apart;
};

// It keeps a pointer, as working each address out anew would cost more than most expressions do.
template <class A>
class Cursor {
 public:
  using Element = typename A::Element;
  using Vector = typename A::Vector;

  template <class Spec>
  KILN_DEVICE Cursor(const Place<Spec>& place, Steps steps) : operand_(place.operands[A::kNumber]) {
    if constexpr (A::kAddressing != Addressing::kNumber) {
      const Chunk& chunk = place.chunk;
      const Strides& strides = operand_.strides;
      Segment segment = chunk.segment;
      if constexpr (A::kAddressing == Addressing::kOther) {
        segment = segment_at(operand_.segments, chunk.number, place.walk.fault);
        const i64 rows = min<i64>(max<i64>(segment.length - chunk.position, 0), chunk.steps);
        end_ = Spec::kScope == Scope::kRow && rows > 0 ? chunk.steps : static_cast<int>(rows);
      }
      length_ = segment.length;
      here_ = static_cast<Element*>(operand_.data) +
              (A::kAddressing == Addressing::kDense || A::kIsTable
                   ? place.offset(strides, chunk.number)
                   : (segment.start + chunk.position) * strides.position +
                         place.column_offset(strides));
      if constexpr (A::kWalks) {
        here_ += steps.first * strides.step;
        leap_bytes_ = steps.apart * strides.step * i64{sizeof(Element)};
      } else if constexpr (A::kIsFetched) {
        held_ = load<false>(0, 0);
      }
    }
  }

  KILN_DEVICE const Operand& operand() const { return operand_; }
  KILN_DEVICE i64 length() const { return length_; }

  // `ahead` counts this thread's own steps from where the cursor is.
  KILN_DEVICE Element* address(int ahead) const {
    return reinterpret_cast<Element*>(reinterpret_cast<char*>(here_) + ahead * leap_bytes_);
  }
  KILN_DEVICE void advance(int ahead) { here_ = address(ahead); }

  template <bool kLastUse>
  KILN_DEVICE Vector fetch(int ahead, int step) const {
    return A::kIsFetched && A::kWalks ? load<kLastUse>(ahead, step) : Vector{};
  }

  // The one vector of an operand that does not walk.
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
  i64 leap_bytes_ = 0;
  i64 length_ = 0;
  int end_ = 0;  // Of the steps that another structure has.
  Vector held_ = {};
};

template <class A>
struct Fetched {
  typename A::Vector vector;
};

template <class... All>
struct Cursors : Cursor<All>... {
  // What one step reads, apart from tables.
  struct Inputs : Fetched<All>... {};

  template <class Spec>
  KILN_DEVICE Cursors([[maybe_unused]] const Place<Spec>& place, [[maybe_unused]] Steps steps)
      : Cursor<All>(place, steps)... {}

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
