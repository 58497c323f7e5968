// Loads a step's keys and values in *bands* of kBandRows, which never cross a page. So they may lie
// in a paged cache, where position p of a segment is row p % size of page table[segment][p / size].
//
// Nothing is read past a segment's length, be it a row or an entry of the table.
#pragma once

#include "templates/ops/jagged_attention/tiles.cuh"

namespace kiln::device {

// Whole warps construct it and call its methods. Lane i has band i.
template <class Spec>
class Bands {
 public:
  static constexpr int kCount = Spec::kStepRows / kBandRows;

  Bands() = default;

  // Starts to read the table for the keys from `position` to at most `end`. With pages, `position`
  // is a multiple of kBandRows.
  KILN_DEVICE Bands(const AttentionArguments& arguments, const Job& job, int position, int end) {
    position += lane_index() * kBandRows;
    rows_ = lane_index() < kCount ? min(max(end - position, 0), kBandRows) : 0;
    row_ = job.streamed_start + position;
    if constexpr (Spec::kPaged) {
      const Pages& pages = arguments.pages;
      row_ = position & ((1 << pages.shift) - 1);
      if (rows_ > 0)
        page_ = read(pages.table, job.segment * pages.table_stride + (position >> pages.shift));
    }
  }

  // Call it before a load. Returns the step's flag for a bad page, whose bands load as zeros.
  KILN_DEVICE u32 check(const AttentionArguments& arguments, const Job& job) {
    if constexpr (!Spec::kPaged) return 0;
    const bool is_bad =
        rows_ > 0 && (page_ < 0 || page_ >= arguments.streamed[0].grid.batch.extent);
    if (is_bad) {
      report_bad_data(arguments.fault, FaultKind::kPage, job.segment, page_);
      page_ = rows_ = 0;
    }
    return ballot(is_bad) != 0 ? Step::kSpoilt : 0;
  }

  // This lane's band.
  KILN_DEVICE TileView view(const Job& job) const {
    return {{0, row_, static_cast<int>(page_), job.key_head}, row_ + rows_};
  }

  // The block's warps share out the bands, and then wait as for copy_async().
  KILN_DEVICE void copy(const AttentionArguments& arguments, const Job& job,
                        StreamedTiles<Spec>& tiles) const {
    constexpr int kWarps = Spec::kThreads / kWarpSize;
#pragma unroll 1
    for (int band = kWarps > 1 ? warp_index() : 0; band < kCount; band += kWarps) {
      const int row = shuffle(row_, band);
      const int page = Spec::kPaged ? shuffle(static_cast<int>(page_), band) : 0;
      const TileView view = {{0, row, page, job.key_head}, row + shuffle(rows_, band)};
      copy_band(tiles.first, band, arguments.streamed[0].grid, view);
      copy_band(tiles.second, band, arguments.streamed[1].grid, view);
    }
  }

 private:
  template <class Staged>
  KILN_DEVICE static void copy_band(Staged& staged, u32 band, const MatrixGrid& grid,
                                    TileView view) {
    using T = typename Staged::Element;
    constexpr int kLinesAtOnce = kWarpSize / kUnitsPerLine;
    const u32 own_line = lane_index() / kUnitsPerLine;
    const u32 position = lane_index() % kUnitsPerLine * (Staged::kLine / kUnitsPerLine);
    const i64 column_stride = Spec::kAligned ? 1 : grid.columns.stride;
    const T* source =
        address_in<T>(grid, view.corner) + own_line * grid.rows.stride + position * column_stride;
    const int rows = view.end_row - view.corner.row;
    const auto place = [&](int box, u32 down) {
      return staged.in_box(box, down + own_line, position) + band * kBandRows * Staged::kLine;
    };
    if (Spec::kAligned && rows == kBandRows && grid.columns.extent == Staged::kColumns) {
#pragma unroll
      for (u32 down = 0; down < kBandRows; down += kLinesAtOnce) {
#pragma unroll
        for (int box = 0; box < Staged::kBoxes; ++box) {
          if (box * Staged::kLine + position >= Staged::kColumns) continue;
          // Unless they are packed, a group's other heads read the same keys.
          Spec::kPacksHeads ? copy_streaming(place(box, down), source + box * Staged::kLine)
                            : copy_async(place(box, down), source + box * Staged::kLine);
        }
        source += kLinesAtOnce * grid.rows.stride;
      }
      return;
    }
#pragma unroll 1
    for (u32 down = 0; down < kBandRows; down += kLinesAtOnce) {
#pragma unroll 1
      for (int box = 0; box < Staged::kBoxes; ++box) {
        const int left = grid.columns.extent - static_cast<int>(box * Staged::kLine + position);
        copy_unit<Spec>(place(box, down), grid, source + box * Staged::kLine * column_stride,
                        static_cast<int>(down + own_line) < rows ? left : 0);
      }
      source += kLinesAtOnce * grid.rows.stride;
    }
  }

  i64 page_ = 0;
  int row_ = 0;  // In the page, or else among all the packed rows.
  int rows_ = 0;
};

}  // namespace kiln::device
