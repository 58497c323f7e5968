// Elementwise scale of a contiguous tensor by one fp32 factor, possibly in place:
//
//   out[i] = input[i] * factor
//
// The grid is small, so that a factor of 1 in place costs next to nothing. A thread takes kVectors
// 16-byte vectors at a time, and a partial or misaligned part goes element by element.
// Zeros stay zeros, so that the gradient of an ignored row survives an upstream NaN.
#pragma once

#include "templates/common/operands.cuh"
#include "templates/common/pack.cuh"
#include "templates/ops/scale/arguments.h"

namespace kiln::device {

template <class Spec>
struct Scale {
  using Arguments = ScaleArguments;
  using Element = typename Spec::Element;
  static constexpr int kVector = kWidestAccess / sizeof(Element);
  static constexpr int kStride = Spec::kThreads * kVector;
  static constexpr int kPerBlock = Spec::kVectors * kStride;

  KILN_DEVICE static void run(const Arguments& arguments) {
    const float factor = read(arguments.factor);
    if (factor == 1 && arguments.input == arguments.out) return;
#pragma unroll 1
    for (i64 first = i64{block_index()} * kPerBlock; first < arguments.elements;
         first += i64{arguments.blocks} * kPerBlock)
      scale_part(arguments, first, factor);
  }

 private:
  using Vector = Pack<Element, kVector>;

  KILN_DEVICE static void scale_part(const Arguments& arguments, i64 first, float factor) {
    const auto* input = static_cast<const Element*>(arguments.input) + first;
    auto* out = static_cast<Element*>(arguments.out) + first;
    const int count = static_cast<int>(min<i64>(kPerBlock, arguments.elements - first));
    if (count == kPerBlock && Vector::is_aligned(input) && Vector::is_aligned(out)) {
      scale_vectors(input + thread_index() * kVector, out + thread_index() * kVector, factor);
      return;
    }
    for (int i = thread_index(); i < count; i += Spec::kThreads)
      times(Pack<Element, 1>::load(input + i), factor).store(out + i);
  }

  // All the loads come first, since a store in place would hold up those after it.
  KILN_DEVICE static void scale_vectors(const Element* input, Element* out, float factor) {
    Vector vectors[Spec::kVectors];
#pragma unroll
    for (int i = 0; i < Spec::kVectors; ++i) vectors[i] = Vector::load(input + i * kStride);
#pragma unroll
    for (int i = 0; i < Spec::kVectors; ++i) times(vectors[i], factor).store(out + i * kStride);
  }

  template <int kCount>
  KILN_DEVICE static Pack<Element, kCount> times(const Pack<Element, kCount>& pack, float factor) {
    const Floats<kCount> values = pack.unpack();
    return Pack<Element, kCount>::round(
        Floats<kCount>::generate([&](int i) { return weighted(values[i], factor); }));
  }
};

}  // namespace kiln::device
