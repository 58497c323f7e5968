// What an expression's generated code calls to load, store, gather and scatter one vector of
// elements, and to get built-in values such as its position.
#pragma once

#include "templates/ops/jagged_evaluate/cursor.cuh"

namespace kiln::device {

template <class Spec, class All>
class EvalContext {
 public:
  KILN_DEVICE EvalContext(const ChunkCoord<Spec>& coord, const All& cursors,
                          const typename All::Inputs& inputs, int ahead, int step)
      : coord_(coord), cursors_(cursors), inputs_(inputs), ahead_(ahead), step_(step) {}

  // In a rehearsal a gather only prefetches, and nothing is written or reported. The compiler drops
  // all else that the stage computes.
  KILN_DEVICE EvalContext rehearsal() const {
    EvalContext copy = *this;
    copy.rehearses_ = true;
    return copy;
  }

  KILN_DEVICE auto batch() const { return uniform<i64>(coord_.chunk.number); }
  KILN_DEVICE auto position() const { return uniform(row_in_segment()); }
  KILN_DEVICE auto length() const { return uniform(coord_.chunk.segment.length); }
  KILN_DEVICE auto flat_index() const { return numbered<Spec::kVector>(coord_.walk.flat_index); }
  KILN_DEVICE auto reduced_index() const {
    return numbered<Spec::kFoldsVector ? Spec::kVector : 1>(coord_.walk.reduced_index);
  }

  KILN_DEVICE auto count() const {
    const i64 rows = Spec::kScope == Scope::kSegment ? coord_.chunk.segment.length : 1;
    return uniform(rows * coord_.walk.columns.folded_elements);
  }

  template <class A>
  KILN_DEVICE auto load() const {
    if constexpr (A::kAddressing != Addressing::kNumber) {
      return (A::kWalks ? static_cast<const Fetched<A>&>(inputs_).vector : cursor<A>().held())
          .widen();
    } else if constexpr (kSame<typename A::Element, float>) {
      return uniform(cursor<A>().operand().real);
    } else {
      return uniform(cursor<A>().operand().integer);
    }
  }

  template <class A, class Given>
  KILN_DEVICE void store(const Given& values) const {
    if (rehearses_) return;
    A::Vector::narrow(values).template store<Spec::kStreams>(cursor<A>().address(ahead_));
  }

  template <class A>
  KILN_DEVICE auto length_of() const {
    if constexpr (A::kIsTable) {
      const Segments& segments = cursor<A>().operand().segments;
      i64 number = coord_.chunk.number;
      if (!wrap(number, segments.count)) return uniform<i64>(0);
      return uniform(segment_at(segments, coord_.chunk.number, coord_.walk.fault).length);
    } else {
      return uniform(cursor<A>().length());
    }
  }

  // A gather. The first key says whether the read is wanted, and the rest are subscripts. If it is
  // not, or they are out of range, it touches no memory and gives NaN or 0.
  template <class A, class... Keys>
  KILN_DEVICE auto read(const Keys&... keys) const {
    using One = Stored<typename A::Element, 1>;
    if constexpr (widest<Keys...>() == 1) {
      const auto* found = locate<A>(0, keys[0]...);
      return (found != nullptr ? A::Vector::load(found) : A::Vector::blank(true)).widen();
    } else {
      return generate<Spec::kVector>([&](int i) {
        const auto* found = locate<A>(i, keys[i]...);
        return (found != nullptr ? One::load(found) : One::blank(true)).widen()[0];
      });
    }
  }

  // A scatter, or with kAdds an atomic scatter-add. The keys are as for read().
  template <class A, bool kAdds, class Given, class... Keys>
  KILN_DEVICE void write(const Given& values, const Keys&... keys) const {
    if constexpr (!kAdds && widest<Keys...>() == 1 && A::kCount == Spec::kVector) {
      if (auto* found = locate<A>(0, keys[0]...)) A::Vector::narrow(values).store(found);
    } else {
#pragma unroll
      for (int i = 0; i < Spec::kVector; ++i) {
        auto* found = locate<A>(i, keys[i]...);
        if (found == nullptr) continue;
        if constexpr (kAdds) {
          atomic_add(found, values[i]);
        } else {
          Stored<typename A::Element, 1>::narrow(uniform(values[i])).store(found);
        }
      }
    }
  }

 private:
  template <class A>
  KILN_DEVICE const Cursor<A>& cursor() const {
    return cursors_;
  }

  KILN_DEVICE i64 row_in_segment() const {
    return coord_.chunk.position + (Spec::kScope == Scope::kRow ? 0 : step_);
  }

  template <int kCount>
  KILN_DEVICE auto numbered(const Numbering& numbering) const {
    const i64 first = coord_.offset(numbering.strides, coord_.chunk.segment.start) +
                      step_ * numbering.strides.step;
    return generate<kCount>([&](int i) { return first + i * numbering.item; });
  }

  // Counts a negative subscript from the end. Returns whether it is then in range.
  KILN_DEVICE bool wrap(i64& subscript, i64 extent) const {
    if (subscript < (coord_.walk.strict_subscripts ? 0 : -extent) || subscript >= extent) {
      if (rehearses_) return false;
      report_bad_data(coord_.walk.fault, FaultKind::kSubscript,
                      coord_.chunk.segment.start + row_in_segment(), subscript);
      return false;
    }
    if (subscript < 0) subscript += extent;
    return true;
  }

  // The address of one item of the vector in a table, or null.
  template <class A, class... Given>
  KILN_DEVICE typename A::Element* locate(int item, bool wanted, Given... given) const {
    if (!wanted || (rehearses_ && !A::kIsGathered)) return nullptr;
    const Operand& table = cursor<A>().operand();
    i64 subscripts[] = {given...};
    auto* address = cursor<A>().address(ahead_) + (A::kCount > 1 ? item : 0);
#pragma unroll
    for (int dim = 0; dim < static_cast<int>(sizeof...(Given)); ++dim) {
      Segment range = {0, table.subscripts[dim].extent};
      if (A::kAddressing == Addressing::kJaggedTable && dim > 0 && range.length < 0)
        range = segment_at(table.segments, static_cast<int>(subscripts[0]), coord_.walk.fault);
      if (!wrap(subscripts[dim], range.length)) return nullptr;
      address += (range.start + subscripts[dim]) * table.subscripts[dim].stride;
    }
    if (rehearses_) prefetch_nearby(address);
    return rehearses_ ? nullptr : address;
  }

  const ChunkCoord<Spec>& coord_;
  const All& cursors_;
  const typename All::Inputs& inputs_;
  int ahead_;  // How many of this thread's steps the vector lies past the cursors.
  int step_;
  bool rehearses_ = false;
};

}  // namespace kiln::device
