// Writes a row's loss, lse and other requested outputs, from a summary of all its classes.
#pragma once

#include "templates/softmax/given_classes.cuh"
#include "templates/softmax/row_summary.cuh"
#include "templates/softmax/softcap.cuh"

namespace kiln::device {

// For a mean, the loss and the z-loss are stored apart, as they have different divisors.
template <class Spec>
KILN_DEVICE void store_losses(const CrossEntropyArguments& arguments, i64 row, float loss,
                              float z_loss) {
  if (arguments.row_loss == nullptr) return;
  if (Spec::kZLoss && arguments.row_z_loss != nullptr) {
    arguments.row_z_loss[row] = z_loss;
  } else if (Spec::kZLoss) {
    loss += z_loss;
  }
  arguments.row_loss[row] = loss;
}

template <class Spec>
class RowOutputs {
 public:
  KILN_DEVICE RowOutputs(const CrossEntropyArguments& arguments, const RowIndex& row,
                         const RowSummary<Spec>& summary)
      : arguments_(arguments),
        number_(row.number()),
        summary_(summary),
        softmax_(summary.sums.softmax()),
        softcap_(arguments.softcap) {}

  KILN_DEVICE const Softmax& softmax() const { return softmax_; }

  KILN_DEVICE void write_top(int place, Ranked entry) const {
    arguments_.top_classes[number_ * arguments_.top_k + place] = entry.column();
    arguments_.top_log_probs[number_ * arguments_.top_k + place] = log_probability(entry.value());
  }

  KILN_DEVICE void write_given(int place, float logit) const {
    if constexpr (Spec::kGivenClasses)
      store_given<Spec>(arguments_, number_, place, log_probability(logit));
  }

  // On one thread.
  KILN_DEVICE void write(const IndexTarget<Spec>& index, const RowTarget<Spec>& target) const {
    const bool ignored = index.ignored();
    if (arguments_.lse != nullptr) arguments_.lse[number_] = softmax_.lse();
    if (arguments_.statistics != nullptr) {
      float* statistics = arguments_.statistics + Spec::kStatisticsWidth * number_;
      statistics[0] = ignored ? 0 : softmax_.max;
      statistics[1] = ignored ? 0 : softmax_.log_sum;
      if constexpr (Spec::kStatisticsWidth > 2)
        statistics[2] = ignored ? 0 : target.mass(summary_.sums.mass());
    }
    if constexpr (Spec::kEntropy) arguments_.entropy[number_] = summary_.sums.entropy();
    if constexpr (Spec::kArgmax) arguments_.argmax[number_] = ignored ? -1 : summary_.best.column();
    if constexpr (Spec::kRank) arguments_.rank[number_] = summary_.rank_of(summary_.target_logit);
    if constexpr (Spec::kTargetKind != TargetKind::kNone) write_loss(index, target);
  }

 private:
  KILN_DEVICE float log_probability(float logit) const {
    return softmax_.log_probability(softcap_(logit));
  }

  KILN_DEVICE void write_loss(const IndexTarget<Spec>& index, const RowTarget<Spec>& target) const {
    float loss = 0;
    float z_loss = 0;
    if (!index.ignored()) {
      if constexpr (RowTarget<Spec>::kHasSpike)
        loss -= weighted(target.spike(), log_probability(summary_.target_logit));
      if constexpr (RowTarget<Spec>::kHasSpread) loss += summary_.sums.cross_entropy();
      if constexpr (Spec::kZLoss) z_loss = arguments_.z_loss * softmax_.lse() * softmax_.lse();
      if (index.bad()) loss = not_a_number();
    }
    store_losses<Spec>(arguments_, number_, loss, z_loss);
  }

  const CrossEntropyArguments& arguments_;
  i64 number_;
  const RowSummary<Spec>& summary_;
  Softmax softmax_;
  Softcap<Spec::kSoftcap> softcap_;
};

}  // namespace kiln::device
