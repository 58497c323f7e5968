// Warp-level GEMM on any GPU: acc += A * B^T, with ldmatrix and mma for 16-bit operands and FMAs
// for fp32.
#pragma once

#include "templates/gemm/fragment.cuh"
#include "templates/gemm/stage.cuh"
#include "templates/matrix_primitives.cuh"

namespace kiln::device {

// Four 8 x 8 blocks of an operand, in the order that mma wants in consecutive registers: an A's two
// halves of M come first, and a B's two halves of K. `row` and `depth` are multiples of 16.
template <bool kIsB, class Staged>
KILN_DEVICE Bits<16> load_16x16(Staged& staged, u32 row, u32 depth) {
  const u32 lane = lane_index();
  const u32 own_row = (kIsB ? lane / 16 : lane / 8 % 2) * 8;
  const u32 own_depth = (kIsB ? lane / 8 % 2 : lane / 16) * 8;
  return ldmatrix<Staged::kTransposed>(
      Staged::kTransposed ? staged.in_square(depth, row, own_depth + lane % 8, own_row)
                          : staged.in_square(row, depth, own_row + lane % 8, own_depth));
}

// 16 columns of each fragment, from `column` on.
template <class T, int kCount, int kColumns>
KILN_DEVICE void mma_16x16(Fragment<kColumns>* acc, const Bits<16> (&a)[kCount], const Bits<16>& b,
                           int column) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    mma<T>(&acc[i].sums[column / 2], a[i], b.words[0], b.words[1]);
    mma<T>(&acc[i].sums[column / 2 + 4], a[i], b.words[2], b.words[3]);
  }
}

// 16 of K, from `depth` on, with a 16 x 16 of A for each fragment. The fragments share each load of
// B.
template <int kCount, class B>
KILN_DEVICE void mma_k16(Fragment<B::kRows>* acc, const Bits<16> (&a)[kCount], B& b, int depth) {
#pragma unroll
  for (int column = 0; column < B::kRows; column += 16)
    mma_16x16<typename B::Element>(acc, a, load_16x16<true>(b, column, depth), column);
}

// 16 of K of both operands in registers, for kCount fragments that cover consecutive rows of A.
template <int kCount, int kColumns>
struct Slice {
  Bits<16> a[kCount];
  Bits<16> b[kColumns / 16];

  template <class A, class B>
  KILN_DEVICE void load(A& staged_a, int first_row, B& staged_b, int depth) {
    load_a(staged_a, first_row, depth);
#pragma unroll
    for (int j = 0; j < kColumns / 16; ++j) b[j] = load_16x16<true>(staged_b, 16 * j, depth);
  }

  // Multiplies this slice, and meanwhile loads another in its place.
  template <class A, class B>
  KILN_DEVICE void multiply_and_load(Fragment<kColumns>* acc, A& staged_a, int first_row,
                                     B& staged_b, int depth) {
    const Slice last = *this;
    load_a(staged_a, first_row, depth);
#pragma unroll
    for (int j = 0; j < kColumns / 16; ++j) {
      mma_16x16<typename B::Element>(acc, last.a, last.b[j], 16 * j);
      b[j] = load_16x16<true>(staged_b, 16 * j, depth);
    }
  }

  template <class A>
  KILN_DEVICE void load_a(A& staged, int first_row, int depth) {
#pragma unroll
    for (int i = 0; i < kCount; ++i)
      a[i] = load_16x16<false>(staged, first_row + i * kFragmentRows, depth);
  }
};

// Four consecutive k of one row of an fp32 operand.
template <class Staged>
KILN_DEVICE Floats<4> load_k4(Staged& staged, int row, int depth) {
  if constexpr (Staged::kTransposed) {
    return Floats<4>::generate([&](int k) { return *staged.at(row, depth + k); });
  } else {
    return reinterpret_cast<const Pack<float, 4>*>(staged.at(row, depth))->unpack();
  }
}

// Full fp32 rather than TF32, with the accumulators laid out as for mma.
template <class A, class B>
KILN_DEVICE void multiply_floats(Fragment<B::kRows>& acc, A& a, int first_row, B& b) {
  const FragmentCoord coord{first_row, 0, 0, 0};
#pragma unroll 1
  for (int depth = 0; depth < A::kDepth; depth += 4) {
    const Floats<4> rows[] = {load_k4(a, coord.own_row(0), depth),
                              load_k4(a, coord.own_row(1), depth)};
#pragma unroll
    for (int j = 0; j < Fragment<B::kRows>::kPerRow; ++j) {
      const Floats<4> column = load_k4(b, coord.own_column(j), depth);
#pragma unroll
      for (int i = 0; i < 8; ++i)
        acc.at(i % 2, j) = multiply_add(rows[i % 2][i / 2], column[i / 2], acc.at(i % 2, j));
    }
  }
}

// With A and B in shared memory. The fragments cover consecutive rows of A, from `first_row` on.
template <int kCount, class A, class B>
KILN_DEVICE void warp_gemm_ss(Fragment<B::kRows>* acc, A& a, int first_row, B& b) {
  if constexpr (kSame<typename A::Element, float>) {
    static_assert(kCount == 1);
    multiply_floats(*acc, a, first_row, b);
  } else {
#pragma unroll
    for (int depth = 0; depth < A::kDepth; depth += 16) {
      Bits<16> a_words[kCount];
#pragma unroll
      for (int i = 0; i < kCount; ++i)
        a_words[i] = load_16x16<false>(a, first_row + i * kFragmentRows, depth);
      mma_k16(acc, a_words, b, depth);
    }
  }
}

// A warp's 16 rows of a 16-bit A operand, in registers as mma and wgmma take them.
template <class T, int kDepth>
struct HeldOperand {
  // From the accumulators of an earlier GEMM, as in attention's P * V.
  KILN_DEVICE void round(const Fragment<kDepth>& fragment) {
#pragma unroll
    for (int k = 0; k < kDepth / 16; ++k) {
      const auto values = Floats<8>::generate([&](int i) { return fragment.sums[8 * k + i]; });
      squares[k] = Pack<T, 8>::round(values).bits;
    }
  }

  // To the rows of a tile from `row` on, on sm_90 and later.
  template <class Staged>
  KILN_DEVICE void store(Staged& staged, int row) const {
    const u32 lane = lane_index();
#pragma unroll
    for (int k = 0; k < kDepth / 16; ++k)
      stmatrix(staged.in_square(row, 16 * k, lane % 16, lane / 16 * 8), squares[k]);
  }

  Bits<16> squares[kDepth / 16];
};

// With A in registers: the accumulators of an earlier GEMM.
template <int kCount, class B>
KILN_DEVICE void warp_gemm_rs(Fragment<B::kRows>* acc, Fragment<B::kDepth>* a, B& b) {
  if constexpr (kSame<typename B::Element, float>) {
    static_assert(kCount == 1);
    const FragmentCoord coord = {};
#pragma unroll 1
    for (int holder = 0; holder < 4; ++holder) {
#pragma unroll
      for (int k = 0; k < Fragment<B::kDepth>::kPerRow; ++k) {
        const int source = lane_index() / 4 * 4 + holder;
        const float rows[] = {shuffle(a->at(0, k), source), shuffle(a->at(1, k), source)};
#pragma unroll
        for (int j = 0; j < Fragment<B::kRows>::kPerRow; ++j) {
          const float element = *b.at(coord.own_column(j), holder * 2 + column_offset(k));
          acc->at(0, j) = multiply_add(rows[0], element, acc->at(0, j));
          acc->at(1, j) = multiply_add(rows[1], element, acc->at(1, j));
        }
      }
    }
  } else {
    HeldOperand<typename B::Element, B::kDepth> held[kCount];
#pragma unroll
    for (int i = 0; i < kCount; ++i) held[i].round(a[i]);
#pragma unroll
    for (int depth = 0; depth < B::kDepth; depth += 16) {
      Bits<16> a_words[kCount];
#pragma unroll
      for (int i = 0; i < kCount; ++i) a_words[i] = held[i].squares[depth / 16];
      mma_k16(acc, a_words, b, depth);
    }
  }
}

}  // namespace kiln::device
