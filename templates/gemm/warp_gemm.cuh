// Products by one warp, for every GPU and for fp32. Each adds A * transposed B to fragments.
#pragma once

#include "templates/gemm/fragment.cuh"
#include "templates/gemm/stage.cuh"
#include "templates/matrix_primitives.cuh"

namespace kiln::device {

// 16 x 16 of an operand, with its blocks down the left and then down the right.
template <class Staged>
KILN_DEVICE Bits<16> load_square(Staged& staged, int row, int depth) {
  const int line = lane_index() % 8;
  row += lane_index() / 8 % 2 * 8;
  depth += lane_index() / 16 * 8;
  return ldmatrix<Staged::kTransposed>(Staged::kTransposed ? staged.at(row, depth + line)
                                                           : staged.at(row + line, depth));
}

// One square of A for each fragment, at this depth.
template <int kCount, class B>
KILN_DEVICE void multiply_squares(Fragment<B::kRows>* sums, const Bits<16> (&a)[kCount], B& b,
                                  int depth) {
  using T = typename B::Element;
#pragma unroll
  for (int column = 0; column < B::kRows; column += 16) {
    const Bits<16> square = load_square(b, column, depth);
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      mma<T>(&sums[i].sums[column / 2], a[i], square.words[0], square.words[2]);
      mma<T>(&sums[i].sums[column / 2 + 4], a[i], square.words[1], square.words[3]);
    }
  }
}

// 16 bytes of a row's depth.
template <class Staged>
KILN_DEVICE Floats<4> load_depths(Staged& staged, int row, int depth) {
  if constexpr (Staged::kTransposed) {
    return Floats<4>::generate([&](int k) { return *staged.at(row, depth + k); });
  } else {
    return reinterpret_cast<const Pack<float, 4>*>(staged.at(row, depth))->unpack();
  }
}

// True fp32, in the same layout as the tensor cores leave their sums.
template <class A, class B>
KILN_DEVICE void multiply_floats(Fragment<B::kRows>& sums, A& a, int first_row, B& b) {
  const FragmentCoord place{first_row, 0, 0, 0};
#pragma unroll 1
  for (int depth = 0; depth < A::kDepth; depth += 4) {
    const Floats<4> rows[] = {load_depths(a, place.own_row(0), depth),
                              load_depths(a, place.own_row(1), depth)};
#pragma unroll
    for (int j = 0; j < Fragment<B::kRows>::kPerRow; ++j) {
      const Floats<4> column = load_depths(b, place.own_column(j), depth);
#pragma unroll
      for (int i = 0; i < 8; ++i)
        sums.at(i % 2, j) = multiply_add(rows[i % 2][i / 2], column[i / 2], sums.at(i % 2, j));
    }
  }
}

// With both in shared memory. The fragments are consecutive rows of A, from `first_row` on.
template <int kCount, class A, class B>
KILN_DEVICE void multiply_staged(Fragment<B::kRows>* sums, A& a, int first_row, B& b) {
  if constexpr (kSame<typename A::Element, float>) {
    static_assert(kCount == 1);
    multiply_floats(*sums, a, first_row, b);
  } else {
#pragma unroll 1
    for (int depth = 0; depth < A::kDepth; depth += 16) {
      Bits<16> squares[kCount];
#pragma unroll
      for (int i = 0; i < kCount; ++i)
        squares[i] = load_square(a, first_row + i * kFragmentRows, depth);
      multiply_squares(sums, squares, b, depth);
    }
  }
}

// 16 columns of a fragment, rounded to T, as a square of A.
template <class T, int kColumns>
KILN_DEVICE Bits<16> square_of(const Fragment<kColumns>& fragment, int column) {
  return Pack<T, 8>::round(
             Floats<8>::generate([&](int i) { return fragment.sums[column / 2 + i]; }))
      .bits;
}

// With the result of another product as A.
template <class B>
KILN_DEVICE void multiply_held(Fragment<B::kRows>& sums, Fragment<B::kDepth>& a, B& b) {
  if constexpr (kSame<typename B::Element, float>) {
    const FragmentCoord place = {};
#pragma unroll 1
    for (int holder = 0; holder < 4; ++holder) {
#pragma unroll
      for (int k = 0; k < Fragment<B::kDepth>::kPerRow; ++k) {
        const int source = lane_index() / 4 * 4 + holder;
        const float rows[] = {shuffle(a.at(0, k), source), shuffle(a.at(1, k), source)};
#pragma unroll
        for (int j = 0; j < Fragment<B::kRows>::kPerRow; ++j) {
          const float element = *b.at(place.own_column(j), holder * 2 + column_offset(k));
          sums.at(0, j) = multiply_add(rows[0], element, sums.at(0, j));
          sums.at(1, j) = multiply_add(rows[1], element, sums.at(1, j));
        }
      }
    }
  } else {
#pragma unroll
    for (int depth = 0; depth < B::kDepth; depth += 16)
      multiply_squares(&sums, {square_of<typename B::Element>(a, depth)}, b, depth);
  }
}

}  // namespace kiln::device
