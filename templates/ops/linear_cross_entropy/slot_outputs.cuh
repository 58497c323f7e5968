// Writes a slot's loss and other requested outputs, from the target's logit and a summary of all
// the other classes.
#pragma once

#include "templates/ops/linear_cross_entropy/slot.cuh"
#include "templates/softmax/row_outputs.cuh"

namespace kiln::device {

template <class Spec>
class SlotOutputs {
 public:
  using Summary = RowSummary<Spec>;

  // The summary's target logit is after softcap, and -inf if there is none.
  KILN_DEVICE SlotOutputs(const Slot<Spec>& slot, const Summary& others, float scale)
      : slot_(slot),
        slots_(slot.arguments.slots),
        number_(slot.row.number()),
        summary_(others),
        statistics_(add_target()),
        softmax_{scale, statistics_.reference, statistics_.log_sum} {}

  KILN_DEVICE const SlotStatistics& statistics() const { return statistics_; }

  KILN_DEVICE void write_top(int place, Ranked entry) const {
    slots_.top_classes[number_ * slots_.top_k + place] = entry.column();
    slots_.top_log_probs[number_ * slots_.top_k + place] = log_probability(entry.value());
  }

  // The logit is before softcap.
  KILN_DEVICE void write_given(int place, float logit) const {
    if constexpr (Spec::kGivenClasses) {
      store_given<Spec>(slots_, number_, place,
                        log_probability(Softcap<Spec::kSoftcap>(slots_.softcap)(logit)));
    }
  }

  // On one thread.
  KILN_DEVICE void write() const {
    float loss = slot_.index.bad() ? not_a_number() : 0;
    if constexpr (Target::kHasSpike)
      loss -= weighted(slot_.target().spike(), statistics_.target_log_probability);
    if constexpr (Target::kHasSpread) loss += summary_.sums.cross_entropy();
    const float token_scale = Slot<Spec>::token_scale(statistics_);
    const float lse = softmax_.lse();
    store_losses<Spec>(slots_, number_, weighted(token_scale, loss),
                       token_scale * slots_.z_loss * lse * lse);
    describe(slot_, statistics_, lse, 0 - at_most_zero(-summary_.sums.entropy()),
             summary_.best.column(),
             summary_.rank_of(slot_.index.usable() ? summary_.target_logit : not_a_number()));
  }

  template <class ThreadGroup>
  KILN_DEVICE static void write_ignored(const Slot<Spec>& slot) {
    const CrossEntropyArguments& slots = slot.arguments.slots;
    const i64 number = slot.row.number();
    for (int i = ThreadGroup::member(); Spec::kTopK && i < slots.top_k; i += ThreadGroup::kSize) {
      slots.top_classes[number * slots.top_k + i] = -1;
      slots.top_log_probs[number * slots.top_k + i] = 0;
    }
    for (int i = ThreadGroup::member(); Spec::kGivenClasses && i < slots.given_count;
         i += ThreadGroup::kSize)
      slots.given_log_probs[number * slots.given_count + i] = 0;
    if (ThreadGroup::member() != 0) return;
    store_losses<Spec>(slots, number, 0, 0);
    if constexpr (Spec::kMeanLogit) slot.arguments.mean_logit[number] = 0;
    if constexpr (Spec::kSumsSquares) slot.arguments.log_sum_sq_probs[number] = 0;
    describe(slot, {}, 0, 0, -1, 0);
  }

 private:
  using Target = RowTarget<Spec>;

  // The reference need not be the largest logit, so a log-probability near 0 can round above 0.
  KILN_DEVICE static float at_most_zero(float x) { return x > 0 ? 0 : x; }

  KILN_DEVICE float log_probability(float z) const {
    return at_most_zero(softmax_.log_probability(z));
  }

  // Adds the target to the softmax. If it is the reference, its term is exactly 1, and log1p of the
  // others' sum keeps a loss near 0 precise.
  KILN_DEVICE SlotStatistics add_target() {
    const float logit = summary_.target_logit;
    summary_.sums.expect(logit);
    const float others = summary_.sums.sum();
    if constexpr (Target::kHasSpike) {
      // Class weights cover every shard, so this may lie outside the columns.
      const int column = static_cast<int>(slot_.index.value) - slots_.class_start;
      if (slot_.index.usable())
        summary_.sums.add(Floats<1>{logit}, slot_.target().template spread<1>(column));
    }
    Softmax softmax = summary_.sums.softmax();
    if (softmax.max == logit) softmax.log_sum = log_one_plus(others);
    return {softmax.max, softmax.log_sum,
            slot_.index.bad() ? not_a_number() : softmax.log_probability(logit),
            slot_.target().mass(summary_.sums.mass())};
  }

  KILN_DEVICE static void describe(const Slot<Spec>& slot, const SlotStatistics& statistics,
                                   float lse, float entropy, int best, int rank) {
    const LinearArguments& arguments = slot.arguments;
    const CrossEntropyArguments& slots = arguments.slots;
    const i64 number = slot.row.number();
    if (arguments.statistics != nullptr) arguments.statistics[number] = statistics;
    if (slots.lse != nullptr) slots.lse[number] = lse;
    if constexpr (Spec::kEntropy) slots.entropy[number] = entropy;
    if (Spec::kArgmax && slots.argmax != nullptr) slots.argmax[number] = best;
    if (Spec::kArgmax && arguments.correct != nullptr)
      arguments.correct[number] = slot.index.usable() && best == slot.index.value ? 1 : 0;
    if constexpr (Spec::kRank) slots.rank[number] = rank;
  }

  const Slot<Spec>& slot_;
  const CrossEntropyArguments& slots_;
  i64 number_;
  Summary summary_;
  SlotStatistics statistics_;
  Softmax softmax_;
};

}  // namespace kiln::device
