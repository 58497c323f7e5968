// The logits' product again, with an epilogue that forms their gradient from the statistics.
#pragma once

#include "templates/linear_cross_entropy/logit_tile.cuh"
#include "templates/rowwise/online_softmax.cuh"

namespace kiln::device {

template <class Spec>
class GradientEpilogue : public LogitTile<Spec> {
  using Base = LogitTile<Spec>;
  using Base::arguments_, Base::place_, Base::rows_, Base::softcap_;
  using typename Base::Element, typename Base::Logits, typename Base::Run;

 public:
  KILN_DEVICE GradientEpilogue(const ProductWith<LinearArguments>& all, const Place& place)
      : Base(all, place) {}

  KILN_DEVICE void run(Logits& logits, WarpBuffer& buffer) const {
    this->add_bias_and_cap(logits);
    this->for_each_run(buffer, true, [&](int half, int first) {
      const Run q = this->spread(half, first);
      return Run::generate([&](int i) { return entry(half, logits.at(half, first + i), q[i]); });
    });
    // Writing the target's entry again is cheaper than looking for it in every run.
    if constexpr (RowTarget<Spec>::kHasSpike) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const int column = rows_[half].target - arguments_.first_class;
        if (lane_index() % 4 != 0 || !this->holds_target(half) ||
            column >= arguments_.block_classes)
          continue;
        Element* row = static_cast<Element*>(arguments_.entries.data) +
                       place_.own_row(half) * arguments_.entries.stride;
        Pack<Element, 1>::round({rows_[half].target_entry}).store(row + column);
      }
    }
  }

 private:
  KILN_DEVICE float entry(int half, float z, float q) const {
    const PackedRow& row = rows_[half];
    const Softmax softmax{this->scale(half), row.reference, row.log_sum};
    float factor = row.p_factor;
    // p is 0 long before its logarithm is this low, and 0 times -inf would be NaN.
    if constexpr (Spec::kEntropyGradient)
      factor = multiply_add(-row.log_factor, larger(softmax.log_probability(z), -256.0F), factor);
    float value = softmax.probability(z) * factor;
    if constexpr (RowTarget<Spec>::kHasSpread) value = multiply_add(-row.q_factor, q, value);
    return softcap_.backward(z, value);
  }
};

template <class Spec>
using LogitGradient = Product<Spec, GradientEpilogue<Spec>>;

}  // namespace kiln::device
