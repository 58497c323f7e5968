// The tile scheduler and epilogue of a grouped GEMM whose K is ragged, as in a weight gradient:
//
//   out[s] = A[rows of s]^T * B[rows of s]    A: [rows, M], B: [rows, N], out: [segments, M, N]
//
// If `out` has a batch of 1, K runs over every segment. With split-K, a job covers one share of K
// and writes fp32 partial results, which sum_splits.cuh adds up.
#pragma once

#include "templates/gemm/rasterisation.cuh"
#include "templates/ops/jagged_matmul/structure.cuh"
#include "templates/segments/tile_view.cuh"

namespace kiln::device {

template <class Spec>
class ContractedTile {
 public:
  // Calls visit(tile) for each of this block's tiles. Whole warps call this.
  template <class NextTicket, class Visit>
  KILN_DEVICE static void for_each(const MatmulArguments& arguments, NextTicket next_ticket,
                                   Visit visit) {
    if (is_contracted_already(arguments)) return;
    const MatrixGrid& out = arguments.out;
    const u32 down = ceil_div(out.rows.extent, Spec::kTileRows);
    const u32 across = ceil_div(out.columns.extent, Spec::kTileColumns);
#pragma unroll 1
    for (u32 job; (job = next_ticket()) < arguments.max_jobs;) {
      const TileIndex index = rasterise<Spec::kBand>(job % (down * across), down, across);
      const int matrix = static_cast<int>(job / (down * across));
      ContractedTile tile(arguments, {static_cast<int>(index.across * Spec::kTileColumns),
                                      static_cast<int>(index.down * Spec::kTileRows),
                                      matrix / out.heads.extent, matrix % out.heads.extent});
      visit(tile);
    }
  }

  KILN_DEVICE int steps() const { return steps_; }

  // Calls fetch(A's view, B's view) for the next K step. Where heads are summed, it goes through
  // all of them before moving on to the next rows.
  template <class Fetch>
  KILN_DEVICE void next_step(Fetch fetch) {
#pragma unroll 1
    while (run_.begin >= run_.end && segment_ < end_segment_)
      run_ = clipped(rows_at(arguments_, segment_++));
    const int head = corner_.head + heads_done_;
    fetch(TileView{{corner_.row, run_.begin, 0, head}, run_.end},
          TileView{{corner_.column, run_.begin, 0, head}, run_.end});
    if (++heads_done_ < summed_heads()) return;
    heads_done_ = 0;
    run_.begin += kStepDepth;
  }

  KILN_DEVICE void finish(Fragment<Spec::kTileColumns>& fragment, int row,
                          WarpBuffer& buffer) const {
    for_each_strip(fragment, [&](Strip& strip, int column) {
      if (bad_) blank_rows_from(strip, 0, bad_);
      const TileView view = {
          {corner_.column + column, corner_.row + row, corner_.batch, corner_.head},
          arguments_.out.rows.extent};
      if (arguments_.splits > 1) {
        write_tile<float>(strip, buffer, arguments_.sums, view, /*in_vectors=*/true);
      } else {
        write_tile<T>(strip, buffer, arguments_.out, view, arguments_.out_in_vectors);
      }
    });
  }

 private:
  using T = typename Spec::Element;
  static constexpr int kStepDepth = kPerLine<T>;

  struct Run {
    int begin;
    int end;
  };

  // corner.batch counts splits too: it is out's batch index * splits + split.
  KILN_DEVICE ContractedTile(const MatmulArguments& arguments, const GridIndex& corner)
      : arguments_(arguments), corner_(corner) {
    const int split = corner.batch % arguments.splits;
    if (arguments.out.batch.extent == 1 && count_segments(arguments) != 1) {
      take_split_of_all(split);
    } else {
      segment_ = corner.batch / arguments.splits;
      end_segment_ = segment_ + 1;
      const Rows rows = rows_at(arguments, segment_);
      share_ = split_of(rows.start, rows.length, split);
    }
    if (arguments.heads == 0) share_ = {};
    count_steps();
  }

  KILN_DEVICE int summed_heads() const {
    return arguments_.out.heads.extent == 1 ? arguments_.heads : 1;
  }

  KILN_DEVICE Run split_of(int start, int length, int split) const {
    const int each = ceil_div(ceil_div(length, kStepDepth), arguments_.splits) * kStepDepth;
    return {start + min(split * each, length), start + min((split + 1) * each, length)};
  }

  // Splits all the packed rows. Whatever the offsets hold, some split reads each segment, so a bad
  // one is always noticed.
  KILN_DEVICE void take_split_of_all(int split) {
    const Segments& all = arguments_.segments;
    share_ = split_of(0, static_cast<int>(all.rows), split);
    const int first = segment_with(all, share_.begin, /*by_warp=*/true);
    const int last = segment_with(all, share_.end, /*by_warp=*/true);
    segment_ = split == 0 ? 0 : max(first, 0);
    end_segment_ = split == arguments_.splits - 1 ? all.count : min(last + 1, all.count);
  }

  KILN_DEVICE Run clipped(const Rows& rows) const {
    return {max(rows.start, share_.begin), min(rows.start + rows.length, share_.end)};
  }

  KILN_DEVICE void count_steps() {
    u32 steps = 0;
    bool bad = false;
#pragma unroll 1
    for (int number = segment_ + lane_index(); number < end_segment_; number += kWarpSize) {
      const Rows rows = rows_at(arguments_, number);
      const Run run = clipped(rows);
      steps += ceil_div(max(run.end - run.begin, 0), kStepDepth);
      bad |= rows.bad;
    }
    bad_ = ballot(bad) != 0;
    steps = shuffle(sum_lanes<kWarpSize>(steps), 0);
    steps_ = bad_ ? 1 : max(1, static_cast<int>(steps) * summed_heads());
  }

  const MatmulArguments& arguments_;
  GridIndex corner_;
  Run share_;     // This split's packed rows, including holes.
  Run run_ = {};  // What is left of the current segment.
  int segment_;   // The next segment to read.
  int end_segment_;
  int heads_done_ = 0;
  int steps_;
  bool bad_;
};

}  // namespace kiln::device
