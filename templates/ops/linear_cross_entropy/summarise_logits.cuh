// The forward GEMM, logits = X * W^T + bias (M = rows, N = classes, K = features), with an online
// softmax epilogue. For each row of each tile, with z after softcap and the target left out:
//
//   e = exp((z - reference) / temperature),  summary = (reference, sum(e), ...)
//
// Each warp reduces its own 16-row fragments, four lanes to a row. FinishRows merges the tiles.
//
// The reference is the target's logit rather than the maximum, as it is known beforehand and is the
// same for all tiles. Stored, e is then the logits' gradient up to one factor a row, and the two
// gradient GEMMs can take it as it is. A tile with a logit too far above the target's uses its own
// maximum instead, and StoredGradient or ShareReference rescales that row.
#pragma once

#include "templates/ops/linear_cross_entropy/logit_tile.cuh"
#include "templates/ops/linear_cross_entropy/summary.cuh"

namespace kiln::device {

template <class Spec>
class SummaryEpilogue : public LogitTile<Spec> {
  using Base = LogitTile<Spec>;
  using Base::arguments_, Base::coord_, Base::rows_, Base::softcap_;
  using typename Base::Logits, typename Base::Run;
  using Summary = RowSummary<Spec>;

 public:
  KILN_DEVICE SummaryEpilogue(const GemmWith<LinearArguments>& all, const FragmentCoord& coord)
      : Base(all, coord) {}

  KILN_DEVICE void run(Logits& logits, WarpBuffer& buffer) const {
    this->add_bias_and_cap(logits);
    if constexpr (Spec::kStoresLogits) store_logits(logits);
    if constexpr (Spec::kMeanLogit) store_logit_sums(logits);
    float squares[2] = {};
    Summary summaries[] = {begin_row(logits, 0), begin_row(logits, 1)};
    this->for_each_run(
        buffer, Spec::kMayStore && coord_.row < arguments_.entries.rows, [&](int half, int first) {
          const Run z = logits.template run<Base::kRun>(half, first);
          const Run powers = summaries[half].sums.add(z, this->spread(half, first));
          if constexpr (Spec::kSumsSquares)
            squares[half] += Run::generate([&](int i) { return powers[i] * powers[i]; }).sum();
          return Run::generate([&](int i) {
            return softcap_.backward(z[i], kStoredOne<typename Spec::Element> * powers[i]);
          });
        });
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      summaries[half].template merge_lanes<4, /*kSharesMax=*/true>();
      if constexpr (Spec::kSumsSquares) squares[half] = sum_lanes<4>(squares[half]);
    }
    if (lane_index() % 4 != 0) return;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      stored(half).store(summaries[half]);
      if constexpr (Spec::kSumsSquares) stored(half).template squares<Spec>() = squares[half];
    }
  }

 private:
  KILN_DEVICE StoredSummary stored(int half) const {
    return {arguments_, (arguments_.first_class + coord_.column) / Spec::kTileColumns,
            coord_.own_row(half)};
  }

  // Zeroing the padding first takes fewer registers than masking each term. It is hidden later.
  KILN_DEVICE void store_logit_sums(Logits& logits) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if (coord_.column + Spec::kTileColumns > arguments_.block_classes) {
        const int end = arguments_.block_classes - coord_.own_column(0);
#pragma unroll
        for (int j = 0; j < Logits::kPerRow; ++j) {
          if (column_offset(j) >= end) logits.at(half, j) = 0;
        }
      }
      const float sum = sum_lanes<4>(logits.template run<Logits::kPerRow>(half, 0).sum());
      if (lane_index() % 4 == 0) stored(half).template logit_sum<Spec>() = sum;
    }
  }

  KILN_DEVICE void store_logits(Logits& logits) const {
#pragma unroll
    for (int i = 0; i < Logits::kPerRow; ++i) {
      const int half = i % 2;
      const int j = i - half;
      float* row = static_cast<float*>(arguments_.logits.data) +
                   coord_.own_row(half) * arguments_.logits.stride;
      if constexpr (Spec::kFilters) {
#pragma unroll
        for (int k = j; k < j + 2; ++k) {
          if (this->is_class(k))
            row[arguments_.filter.classes[this->class_of(k)]] = logits.at(half, k);
        }
      } else if (this->is_class(j)) {
        Pack<float, 2>::round(logits.template run<2>(half, j)).store(row + this->class_of(j));
      }
    }
  }

  // The target competes with the GEMM's logit, not the precomputed one, so that equal classes tie.
  KILN_DEVICE Ranked best_class(Logits& logits, int half) const {
    const int end = arguments_.block_classes - coord_.own_column(0);
    float best = -infinity();
    int offset = -1;
#pragma unroll
    for (int j = 0; j < Logits::kPerRow; ++j) {
      if (column_offset(j) >= end || !(logits.at(half, j) > best)) continue;
      best = logits.at(half, j);
      offset = column_offset(j);
    }
    if (offset < 0) return {};
    if (!Spec::kFilters) return Ranked::of(best, this->class_of(0) + offset);
    // The first column among equals need not be the lowest class.
    u32 lowest = ~0U;
#pragma unroll
    for (int j = 0; j < Logits::kPerRow; ++j) {
      if (column_offset(j) < end && logits.at(half, j) == best)
        lowest = min(lowest, arguments_.filter.classes[this->class_of(j)]);
    }
    return Ranked::of(best, static_cast<int>(lowest));
  }

  KILN_DEVICE void note_peak(Logits& logits, int half, float peak) const {
    if (lane_index() % 4 == 0) stored(half).peak() = peak;
    if (!Spec::kFilters || arguments_.filter.outliers == nullptr) return;
    int offset = -Spec::kTileColumns;
#pragma unroll
    for (int j = 0; j < Logits::kPerRow; ++j)
      offset = logits.at(half, j) == peak ? column_offset(j) : offset;
    offset = reduce_lanes<4>(offset + coord_.own_column(0) - coord_.column,
                             [](int a, int b) { return max(a, b); });
    if (lane_index() % 4 == 0) stored(half).peak_offset() = static_cast<float>(offset);
  }

  // Masks the target and the padding, ranks the rest and chooses the reference.
  KILN_DEVICE Summary begin_row(Logits& logits, int half) const {
    const PackedRow& row = rows_[half];
    Summary summary{decltype(Summary::sums)(this->scale(half)), row.target_logit};
    if constexpr (Spec::kArgmax) summary.best = best_class(logits, half);
    this->hide_target_and_padding(logits, half);
    const float max = Base::peak(logits, half);
    if constexpr (Spec::kFilters || Spec::kEntropy || Spec::kTopK) note_peak(logits, half, max);
    summary.sums.expect(
        reference_of_tile<typename Spec::Element>(max, row.target_logit, this->scale(half)));
    if constexpr (Spec::kRank) {
#pragma unroll
      for (int j = 0; j < Logits::kPerRow; ++j)
        summary.above_target += logits.at(half, j) > row.target_logit ? 1 : 0;
    }
    return summary;
  }
};

template <class Spec>
using SummariseLogits = Gemm<Spec, SummaryEpilogue<Spec>>;

}  // namespace kiln::device
