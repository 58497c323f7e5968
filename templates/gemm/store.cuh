// GEMM with a plain storing epilogue, for split-K and for a K that spans several launches:
//
//   total = A * B^T (- an outer product) (+ sums, if it resumes)
//   sums  = total                  in fp32, before the last launch; each split has its own M rows
//   out   = scale * total (+ out)  in the last launch, with its rows optionally scattered
//
// Each warp stores its own fragments. See StoreArguments for the options and gemm.cuh for the rest.
#pragma once

#include "templates/gemm/gemm.cuh"
#include "templates/gemm/write_fragment.cuh"

namespace kiln::device {

template <class Spec>
class StoreEpilogue {
 public:
  using Arguments = StoreArguments;
  using Accumulators = Fragment<Spec::kTileColumns>;

  KILN_DEVICE static bool is_needless(const GemmWith<Arguments>& all) {
    return all.epilogue.resumes && size_of(all.gemm.depth) == 0;
  }

  // Prefetches what run() adds to, which would otherwise miss a sector at a time, all in one burst.
  KILN_DEVICE static void prefetch(const GemmWith<Arguments>& all, const FragmentCoord& coord) {
    const StoreEpilogue epilogue(all, coord);
    const StoreArguments& store = all.epilogue;
    if (store.resumes && store.sums.data != nullptr) {
      epilogue.prefetch_lines(epilogue.sums());
    } else if (Spec::kFinishes && store.adds_to_out) {
      epilogue.prefetch_lines(epilogue.out());
    }
    if (Spec::kScatters && store.out_rows != nullptr && coord.row < coord.result_rows)
      prefetch_nearby(store.out_rows + coord.row);
  }

  KILN_DEVICE StoreEpilogue(const GemmWith<Arguments>& all, const FragmentCoord& coord)
      : all_(all), store_(all.epilogue), coord_(coord), columns_(all.gemm.columns - coord.column) {}

  KILN_DEVICE void run(Accumulators& fragment, WarpBuffer& buffer) const {
    const bool has_sums = store_.sums.data != nullptr;
    if (Spec::kSubtracts && store_.column_terms != nullptr) subtract_outer_product(fragment);
    if (has_sums && store_.resumes) add(fragment, sums());
    if constexpr (Spec::kFinishes) {
      if (!has_sums || reaches_count(all_.gemm.depth)) return finish(fragment, buffer);
    }
    write(fragment, buffer, sums());
  }

 private:
  using Out = typename Spec::Out;
  static constexpr int kVector = kWidestAccess / sizeof(Out);

  // Pointers to the fragment's rows in a matrix. Only the first `count` are in the result.
  template <class T>
  struct Rows {
    T* base;
    i64 stride;
    int count;
    const u32* order;

    KILN_DEVICE T* operator[](int row) const {
      return base + (order != nullptr && row < count ? static_cast<int>(order[row]) : row) * stride;
    }
  };

  template <class T>
  KILN_DEVICE Rows<T> rows_in(const Matrix& matrix, int first_row, const u32* order) const {
    return {static_cast<T*>(matrix.data) + first_row * matrix.stride + coord_.column, matrix.stride,
            coord_.result_rows - coord_.row, order};
  }

  KILN_DEVICE Rows<float> sums() const {
    return rows_in<float>(store_.sums, coord_.split * coord_.result_rows + coord_.row, nullptr);
  }

  KILN_DEVICE Rows<Out> out() const {
    return Spec::kScatters && store_.out_rows != nullptr
               ? rows_in<Out>(store_.out, 0, store_.out_rows + coord_.row)
               : rows_in<Out>(store_.out, coord_.row, nullptr);
  }

  template <class T>
  KILN_DEVICE void prefetch_lines(const Rows<T>& rows) const {
    constexpr int kLine = kLineBytes / sizeof(T);
    constexpr int kLines = Spec::kTileColumns / kLine;
#pragma unroll 1
    for (int i = lane_index(); i < kFragmentRows * kLines; i += kWarpSize) {
      const int row = i / kLines;
      const int column = i % kLines * kLine;
      if (row < rows.count && column < columns_) prefetch_line(rows[row] + column);
    }
  }

  // Adds `rows` to the accumulators. Four lanes read consecutive elements, a whole sector in fp32,
  // so this needs no staging.
  template <class T>
  KILN_DEVICE void add(Accumulators& fragment, const Rows<T>& rows) const {
    const int first = coord_.own_column(0) - coord_.column;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int own = coord_.own_row(half) - coord_.row;
      const T* row = rows[own] + first;
      const int end = own < rows.count ? columns_ - first : 0;
#pragma unroll
      for (int j = 0; j < Accumulators::kPerRow; j += 2) {
        const auto more =
            (column_offset(j) < end ? Pack<T, 2>::load(row + column_offset(j)) : Pack<T, 2>{})
                .unpack();
        fragment.at(half, j) += more[0];
        fragment.at(half, j + 1) += more[1];
      }
      sync_warp();  // Only stops the compiler from hoisting more loads than fit in registers.
    }
  }

  KILN_DEVICE void subtract_outer_product(Accumulators& fragment) const {
    const auto rows = Floats<2>::generate([&](int half) {
      return store_.row_terms != nullptr ? -store_.row_terms[coord_.own_row(half)] : -1.0F;
    });
#pragma unroll
    for (int j = 0; j < Accumulators::kPerRow; j += 2) {
      const auto columns =
          Pack<float, 2>::load(store_.column_terms + coord_.own_column(j)).unpack();
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        float& sum = fragment.at(i / 2, j + i % 2);
        sum = multiply_add(rows[i / 2], columns[i % 2], sum);
      }
      if (j % 16 == 14) sync_warp();  // As in add().
    }
  }

  KILN_DEVICE void finish(Accumulators& fragment, WarpBuffer& buffer) const {
    if constexpr (kSame<typename Spec::Element, Half>) {
      // Without the branch, the compiler keeps scaled and unscaled accumulators live, and spills.
      if (const float scale = *store_.scale; scale != 1) {
#pragma unroll
        for (float& sum : fragment.sums) sum *= scale;
      }
    }
    if (!Pack<Out, kVector>::is_aligned(static_cast<Out*>(store_.out.data)) ||
        (store_.out.stride | columns_) % kVector != 0) {
      for_each_element(fragment, buffer, coord_.result_rows - coord_.row, columns_,
                       [&](int row, int column, float sum) {
                         Out* element = out()[row] + column;
                         Pack<Out, 1>::round({sum + (store_.adds_to_out ? to_float(*element) : 0)})
                             .store(element);
                       });
    } else {
      if (store_.adds_to_out) add(fragment, out());
      write(fragment, buffer, out());
    }
  }

  template <class T>
  KILN_DEVICE void write(Accumulators& fragment, WarpBuffer& buffer, const Rows<T>& rows) const {
    write_vectors<T>(fragment, buffer, [&](int row) { return rows[row]; }, rows.count, columns_);
  }

  const GemmWith<Arguments>& all_;
  const StoreArguments& store_;
  FragmentCoord coord_;
  int columns_;  // From the fragment's first column to N.
};

template <class Spec>
using StoredGemm = Gemm<Spec, StoreEpilogue<Spec>>;

}  // namespace kiln::device
