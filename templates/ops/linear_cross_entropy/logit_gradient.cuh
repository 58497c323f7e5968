// Recomputes the logits, X * W^T + bias (M = rows, N = classes, K = features), with an epilogue
// that forms their gradient from the saved softmax statistics and stores it as the entries:
//
//   G = softcap' * (p * (p_factor - log_factor * ln p) - q_factor * q)
//
// Each warp takes its own 16-row fragments. A backward call that filters has not seen the logits
// before, so with kSummarises this also stores each tile's maximum and sum for ChooseBlocks.
#pragma once

#include "templates/ops/linear_cross_entropy/logit_tile.cuh"
#include "templates/ops/linear_cross_entropy/summary.cuh"

namespace kiln::device {

template <class Spec>
class GradientEpilogue : public LogitTile<Spec> {
  using Base = LogitTile<Spec>;
  using Base::arguments_, Base::coord_, Base::rows_, Base::softcap_;
  using typename Base::Element, typename Base::Logits, typename Base::Run;

 public:
  KILN_DEVICE GradientEpilogue(const GemmWith<LinearArguments>& all, const FragmentCoord& coord)
      : Base(all, coord) {}

  KILN_DEVICE static bool is_needless(const GemmWith<LinearArguments>& all) {
    return reuses_kept(all.epilogue);
  }

  KILN_DEVICE void run(Logits& logits, WarpBuffer& buffer) const {
    this->add_bias_and_cap(logits);
    if constexpr (Spec::kSummarises) note_peaks(logits);
    float masses[2] = {};
    this->for_each_run(buffer, true, [&](int half, int first) {
      const Run q = this->spread(half, first);
      return Run::generate(
          [&](int i) { return entry(half, logits.at(half, first + i), q[i], masses[half]); });
    });
    if constexpr (Spec::kSummarises) note_masses(masses);
    // Writing the target's entry again is cheaper than looking for it in every run.
    if constexpr (RowTarget<Spec>::kHasSpike) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const int column = rows_[half].target - arguments_.first_class;
        if (lane_index() % 4 != 0 || !this->holds_target(half) ||
            column >= arguments_.block_classes)
          continue;
        Element* row = static_cast<Element*>(arguments_.entries.data) +
                       coord_.own_row(half) * arguments_.entries.stride;
        Pack<Element, 1>::round({rows_[half].target_entry}).store(row + column);
      }
    }
  }

 private:
  // Only the launch's own tiles have summaries.
  KILN_DEVICE StoredSummary stored(int half) const {
    return {arguments_, coord_.column / Spec::kTileColumns, coord_.own_row(half)};
  }

  KILN_DEVICE void note_peaks(Logits& logits) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      this->hide_target_and_padding(logits, half);
      const float peak = Base::peak(logits, half);
      if (lane_index() % 4 == 0) stored(half).peak() = peak;
    }
  }

  KILN_DEVICE void note_masses(const float (&masses)[2]) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float mass = sum_lanes<4>(masses[half]);
      if (lane_index() % 4 != 0) continue;
      stored(half).reference() = rows_[half].reference;
      stored(half).sum() = mass * fast_exp2(rows_[half].log_sum * kLog2E);
    }
  }

  // One element of G. It also adds the class's probability to `mass`.
  KILN_DEVICE float entry(int half, float z, float q, float& mass) const {
    const PackedRow& row = rows_[half];
    const Softmax softmax{this->scale(half), row.reference, row.log_sum};
    const float factor = factor_of_p<Spec>(row, softmax.log_probability(z));
    const float p = softmax.probability(z);
    mass += p;
    float value = p * factor;
    if constexpr (RowTarget<Spec>::kHasSpread) value = multiply_add(-row.q_factor, q, value);
    return softcap_.backward(z, value);
  }
};

template <class Spec>
using LogitGradient = Gemm<Spec, GradientEpilogue<Spec>>;

}  // namespace kiln::device
