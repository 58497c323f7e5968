// Merges each row's summaries, a team to each, and writes all that is wanted of its slot.
#pragma once

#include "templates/linear_cross_entropy/stored_gradient.cuh"

namespace kiln::device {

template <class Spec>
class FinishRows {
 public:
  using Arguments = LinearArguments;

  KILN_DEVICE static void run(const Arguments& arguments) {
    follow_previous_kernel();
    const int index = static_cast<int>(Members::index());
    if (index >= arguments.block_rows.most) return;
    const u32 row = row_in_block(arguments, index);
    if (is_shifted_out(arguments, row)) return;
    const FinishRows team(arguments, row, index);
    team.slot_.index.ignored() ? team.write_ignored() : team.finish();
  }

 private:
  using Members = Team<Spec::kThreads, Spec::kThreadsPerRow>;
  using Summary = RowSummary<Spec>;
  using Target = RowTarget<Spec>;

  KILN_DEVICE FinishRows(const Arguments& arguments, u32 row, int index)
      : arguments_(arguments),
        slots_(arguments.slots),
        slot_(arguments, slot_of(arguments, row, arguments.position)),
        number_(slot_.row.number()),
        row_(row),
        index_(index) {}

  // The sums are not relative to the largest logit itself, so a result near 0 can round past it.
  KILN_DEVICE static float at_most_zero(float x) { return x > 0 ? 0 : x; }

  KILN_DEVICE void finish() const {
    const PackedRow packed = arguments_.packed_rows[index_];
    Summary summary = merge_tiles(packed.scale);
    const SlotStatistics statistics = add_target(summary, packed);
    const Softmax softmax{packed.scale, statistics.reference, statistics.log_sum};
    if constexpr (Spec::kMayStore) {
      if (arguments_.entries.data != nullptr)
        StoredGradient<Spec, Members>(slot_, index_, packed).finish(statistics);
    }
    if constexpr (Spec::kTopK) write_top(softmax);
    if constexpr (Spec::kGivenClasses) write_given(softmax);
    if (Members::member() != 0) return;

    float loss = slot_.index.bad() ? not_a_number() : 0;
    if constexpr (Target::kHasSpike)
      loss -= weighted(slot_.target().spike(), statistics.target_log_probability);
    if constexpr (Target::kHasSpread) loss += summary.sums.cross_entropy();
    const float token_scale = Slot<Spec>::token_scale(statistics);
    write_losses(weighted(token_scale, loss),
                 token_scale * slots_.z_loss * softmax.lse() * softmax.lse());
    write_description(statistics, softmax.lse(), 0 - at_most_zero(-summary.sums.entropy()),
                      summary.best.column(),
                      slot_.index.usable() ? summary.rank_of(packed.target_logit) : 0);
  }

  KILN_DEVICE Summary merge_tiles(float scale) const {
    const TeamReduction<Members, Summary> reduction;
    Summary summary{decltype(Summary::sums)(scale), 0};
    const int tiles = ceil_div(slots_.valid_classes, arguments_.tile_columns);
#pragma unroll 4
    for (int tile = Members::member(); tile < tiles; tile += Members::kSize) {
      const Summary part = StoredSummary(arguments_, tile, index_).load<Spec>(scale);
      summary.sums.merge(part.sums);
      summary.best = greater(summary.best, part.best);
      summary.above_target += part.above_target;
    }
    return reduction.finish(summary);
  }

  // Having the others' sum apart from the target's 1 keeps a loss near 0 precise.
  KILN_DEVICE SlotStatistics add_target(Summary& summary, const PackedRow& packed) const {
    const float logit = packed.target_logit;
    summary.sums.expect(logit);
    const float others = summary.sums.sum();
    if constexpr (Target::kHasSpike) {
      if (packed.target >= 0) {
        summary.sums.add(Floats<1>{logit}, slot_.target().template spread<1>(packed.target));
      }
    }
    Softmax softmax = summary.sums.softmax();
    if (softmax.max == logit) softmax.log_sum = log_one_plus(others);
    return {softmax.max, softmax.log_sum,
            slot_.index.bad() ? not_a_number() : softmax.log_probability(logit),
            slot_.target().mass(summary.sums.mass())};
  }

  KILN_DEVICE void write_ignored() const {
    for (int i = Members::member(); Spec::kTopK && i < slots_.top_k; i += Members::kSize) {
      slots_.top_classes[number_ * slots_.top_k + i] = -1;
      slots_.top_log_probs[number_ * slots_.top_k + i] = 0;
    }
    for (int i = Members::member(); Spec::kGivenClasses && i < slots_.given_count;
         i += Members::kSize) {
      slots_.given_log_probs[number_ * slots_.given_count + i] = 0;
    }
    if (Members::member() != 0) return;
    write_losses(0, 0);
    write_description({}, 0, 0, -1, 0);
  }

  KILN_DEVICE void write_losses(float loss, float z_loss) const {
    if (slots_.row_loss == nullptr) return;
    if (Spec::kZLoss && slots_.row_z_loss != nullptr) {
      slots_.row_z_loss[number_] = z_loss;
    } else if (Spec::kZLoss) {
      loss += z_loss;
    }
    slots_.row_loss[number_] = loss;
  }

  KILN_DEVICE void write_description(const SlotStatistics& statistics, float lse, float entropy,
                                     int best, int rank) const {
    if (arguments_.statistics != nullptr) arguments_.statistics[number_] = statistics;
    if (slots_.lse != nullptr) slots_.lse[number_] = lse;
    if constexpr (Spec::kEntropy) slots_.entropy[number_] = entropy;
    if (Spec::kArgmax && slots_.argmax != nullptr) slots_.argmax[number_] = best;
    if (Spec::kArgmax && arguments_.correct != nullptr)
      arguments_.correct[number_] = slot_.index.usable() && best == slot_.index.value ? 1 : 0;
    if constexpr (Spec::kRank) slots_.rank[number_] = rank;
  }

  KILN_DEVICE void write_top(const Softmax& softmax) const {
    constexpr int kVector = 4;
    const float* logits =
        static_cast<const float*>(arguments_.logits.data) + index_ * arguments_.logits.stride;
    TopK<Members> top(slots_.top_k);
    const auto load = [&](int column) {
      return column < slots_.valid_classes ? Pack<float, kVector>::load(logits + column)
                                           : Pack<float, kVector>{};
    };
    int column = Members::member() * kVector;
    auto next = load(column);
#pragma unroll 1
    for (int first = 0; first < slots_.valid_classes;
         first += Members::kSize * kVector, column += Members::kSize * kVector) {
      const Floats<kVector> z = next.unpack();
      next = load(column + Members::kSize * kVector);
      top.add(Chunk<kVector>{column < slots_.valid_classes, column, z.generate([&](int i) {
                               return column + i >= slots_.valid_classes ? not_a_number() : z[i];
                             })});
    }
    const Ranked entry = top.finish();
    if (Members::member() >= slots_.top_k) return;
    slots_.top_classes[number_ * slots_.top_k + Members::member()] = entry.column();
    slots_.top_log_probs[number_ * slots_.top_k + Members::member()] =
        at_most_zero(softmax.log_probability(entry.value()));
  }

  // A warp to each class.
  KILN_DEVICE void write_given(const Softmax& softmax) const {
    const auto* input =
        RowIndex(arguments_.rows, row_).in<const typename Spec::Element>(arguments_.input);
    const auto* given =
        slot_.row.template in<const typename Spec::GivenClass>(slots_.given_classes);
#pragma unroll 1
    for (int i = Members::member() / kWarpSize; i < slots_.given_count;
         i += Members::kSize / kWarpSize) {
      const i64 column = given[i];
      const bool in_range = column >= 0 && column < slots_.valid_classes;
      const float logit = in_range ? single_logit<Spec>(arguments_, input, static_cast<int>(column))
                                   : not_a_number();
      if (lane_index() != 0) continue;
      if (!in_range) report_fault(slots_.fault, FaultKind::kClass, slot_.row, column);
      slots_.given_log_probs[number_ * slots_.given_count + i] =
          at_most_zero(softmax.log_probability(Softcap<Spec::kSoftcap>(slots_.softcap)(logit)));
    }
  }

  const Arguments& arguments_;
  const CrossEntropyArguments& slots_;
  Slot<Spec> slot_;
  i64 number_;
  u32 row_;
  int index_;
};

}  // namespace kiln::device
