// The plain product, which StoreArguments describes. Each split has its own rows of `sums`.
#pragma once

#include "templates/gemm/gemm.cuh"
#include "templates/gemm/write_fragment.cuh"

namespace kiln::device {

template <class Spec>
class StoreEpilogue {
 public:
  using Arguments = StoreArguments;
  using Sums = Fragment<Spec::kTileColumns>;

  KILN_DEVICE static bool is_needless(const GemmWith<Arguments>& all) {
    return all.epilogue.resumes && size_of(all.gemm.depth) == 0;
  }

  // Memory would otherwise be asked for what is added to a sector at a time, and all at once.
  KILN_DEVICE static void prefetch(const GemmWith<Arguments>& all, const FragmentCoord& place) {
    const StoreEpilogue epilogue(all, place);
    const StoreArguments& store = all.epilogue;
    if (store.resumes && store.sums.data != nullptr) {
      epilogue.prefetch_lines(epilogue.sums());
    } else if (Spec::kFinishes && store.adds_to_out) {
      epilogue.prefetch_lines(epilogue.out());
    }
    if (Spec::kScatters && store.out_rows != nullptr && place.row < place.result_rows)
      prefetch_nearby(store.out_rows + place.row);
  }

  KILN_DEVICE StoreEpilogue(const GemmWith<Arguments>& all, const FragmentCoord& place)
      : all_(all), store_(all.epilogue), place_(place), columns_(all.gemm.columns - place.column) {}

  KILN_DEVICE void run(Sums& fragment, WarpBuffer& buffer) const {
    const bool has_sums = store_.sums.data != nullptr;
    if (has_sums && store_.resumes) add(fragment, sums());
    if constexpr (Spec::kFinishes) {
      if (!has_sums || reaches_count(all_.gemm.depth)) return finish(fragment, buffer);
    }
    write(fragment, buffer, sums());
  }

 private:
  using Out = typename Spec::Out;
  static constexpr int kVector = kWidestAccess / sizeof(Out);

  // Where the place's rows start in a matrix. Only the first `count` are in the result.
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
    return {static_cast<T*>(matrix.data) + first_row * matrix.stride + place_.column, matrix.stride,
            place_.result_rows - place_.row, order};
  }

  KILN_DEVICE Rows<float> sums() const {
    return rows_in<float>(store_.sums, place_.split * place_.result_rows + place_.row, nullptr);
  }

  KILN_DEVICE Rows<Out> out() const {
    return Spec::kScatters && store_.out_rows != nullptr
               ? rows_in<Out>(store_.out, 0, store_.out_rows + place_.row)
               : rows_in<Out>(store_.out, place_.row, nullptr);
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

  // Four lanes read a sector of memory, so this needs no buffer.
  template <class T>
  KILN_DEVICE void add(Sums& fragment, const Rows<T>& rows) const {
    const int first = place_.own_column(0) - place_.column;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int own = place_.own_row(half) - place_.row;
      const T* row = rows[own] + first;
      const int end = own < rows.count ? columns_ - first : 0;
#pragma unroll
      for (int j = 0; j < Sums::kPerRow; j += 2) {
        const auto more =
            (column_offset(j) < end ? Pack<T, 2>::load(row + column_offset(j)) : Pack<T, 2>{})
                .unpack();
        fragment.at(half, j) += more[0];
        fragment.at(half, j + 1) += more[1];
      }
      sync_warp();  // Only so that the compiler does not start more loads than it has registers
                    // for.
    }
  }

  KILN_DEVICE void finish(Sums& fragment, WarpBuffer& buffer) const {
    if constexpr (kSame<typename Spec::Element, Half>) {
      // Without the test, the compiler keeps the sums beside their multiples, and spills them.
      if (const float scale = *store_.scale; scale != 1) {
#pragma unroll
        for (float& sum : fragment.sums) sum *= scale;
      }
    }
    if (!Pack<Out, kVector>::is_aligned(static_cast<Out*>(store_.out.data)) ||
        (store_.out.stride | columns_) % kVector != 0) {
      for_each_element(fragment, buffer, place_.result_rows - place_.row, columns_,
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
  KILN_DEVICE void write(Sums& fragment, WarpBuffer& buffer, const Rows<T>& rows) const {
    write_vectors<T>(fragment, buffer, [&](int row) { return rows[row]; }, rows.count, columns_);
  }

  const GemmWith<Arguments>& all_;
  const StoreArguments& store_;
  FragmentCoord place_;
  int columns_;  // From the place's first on.
};

template <class Spec>
using StoredGemm = Gemm<Spec, StoreEpilogue<Spec>>;

}  // namespace kiln::device
