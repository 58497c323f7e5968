// Cross entropy, one team of threads to a row.
//
// A first pass summarises the row, and a second writes its gradient. Between them the row stays on
// the chip if the plan found room, so each logit crosses the memory bus once. A backward kernel is
// the second pass alone, starting from saved statistics.
#pragma once

#include "templates/rowwise/cross_entropy/given_classes.cuh"
#include "templates/rowwise/cross_entropy/row_summary.cuh"
#include "templates/rowwise/cross_entropy/softcap.cuh"

namespace kiln::device {

template <class Spec>
class CrossEntropyRows {
 public:
  using Arguments = CrossEntropyArguments;

  KILN_DEVICE static void run(const Arguments& arguments) {
    release_next_kernel();
    if constexpr (Spec::kFromStatistics) {
      CrossEntropyRows(arguments).backward();
    } else {
      const Reduction reduction;
      CrossEntropyRows(arguments).forward(reduction);
    }
  }

 private:
  using Logit = typename Spec::Logit;
  using Members = Team<Spec::kThreads, Spec::kThreadsPerRow>;
  using Slice = RowSlice<Spec, Logit>;
  using Summary = RowSummary<Spec>;
  using Reduction = TeamReduction<Members, Summary>;

  // Teams past the last row still take part in their warp's shuffles, with an empty slice.
  KILN_DEVICE explicit CrossEntropyRows(const Arguments& arguments)
      : arguments_(arguments),
        active_(Members::kPerBlock == 1 || Members::index() < arguments.shape.rows),
        row_(arguments.shape, active_ ? Members::index() : 0),
        index_(arguments, row_),
        logits_(row_.in<const Logit>(arguments.logits)),
        gradient_(Spec::kGradient ? row_.in<Logit>(arguments.grad_logits) : nullptr),
        slice_(logits_, Spec::kGradient ? gradient_ : logits_, needs_logits() ? classes() : 0),
        target_(arguments, row_, index_, classes()),
        softcap_(arguments.softcap),
        scale_(inverse_temperature<Spec>(arguments, row_, leads() && !index_.ignored())) {}

  KILN_DEVICE int classes() const {
    return Spec::kPadded ? arguments_.valid_classes : Spec::kColumns;
  }
  KILN_DEVICE bool leads() const { return active_ && Members::member() == 0; }

  KILN_DEVICE bool holds_target() const {
    return index_.usable() && slice_.holds(static_cast<int>(index_.value));
  }

  // Waiting for the target before fetching the row pays only when there are many rows.
  KILN_DEVICE bool needs_logits() const {
    constexpr bool kDescribesRow = Spec::kEntropy || Spec::kTopK || Spec::kGivenClasses;
    if constexpr (!Spec::kSkipsIgnored || kDescribesRow) return active_;
    return active_ && (!index_.ignored() || arguments_.lse != nullptr);
  }

  KILN_DEVICE float read_target_logit() const {
    if (!active_ || !index_.usable()) return not_a_number();
    if constexpr (Spec::kPartialLse) {
      const auto* logits = row_.in<const typename Spec::TargetLogit>(arguments_.target_logit);
      return to_float(logits[index_.value * arguments_.target_logit_stride]);
    }
    return to_float(logits_[index_.value]);
  }

  KILN_DEVICE void check_target() const {
    if (leads() && index_.bad())
      report_fault(arguments_.fault, FaultKind::kTarget, row_, index_.value);
  }

  KILN_DEVICE void forward(const Reduction& reduction) const {
    // Single logits are read before the reduction, after which a gradient may overwrite them.
    Summary summary{decltype(Summary::sums)(scale_), read_target_logit()};
    using Given = GivenClasses<Spec, Members>;
    if constexpr (Spec::kGivenClasses) {
      if (active_) Given::gather(arguments_, row_, logits_, classes());
    }

    TopK<Members> top(arguments_.top_k);
    slice_.for_each([&](float max) { summary.sums.expect(softcap_(max)); },
                    [&]<int kCount>(const Chunk<kCount>& chunk) {
                      if constexpr (Spec::kTopK) top.add(chunk);
                      const auto q = chunk.present ? target_.template spread<kCount>(chunk.column)
                                                   : Floats<kCount>{};
                      summary.sums.add(softcap_(chunk.values), q);
                      summary.rank(chunk);
                    });
    summary = reduction.finish(summary);
    const Softmax softmax = summary.sums.softmax();

    if constexpr (Spec::kGradient)
      write_gradient(softmax, target_.mass(summary.sums.mass()), summary.target_logit);
    const auto log_probability = [&](float logit) {
      return softmax.log_probability(softcap_(logit));
    };
    if constexpr (Spec::kTopK) write_top(top.finish(), log_probability);
    if constexpr (Spec::kGivenClasses) {
      if (active_) Given::normalise(arguments_, row_, log_probability);
    }
    check_target();
    if (!leads()) return;
    write_description(summary, softmax);
    if constexpr (Spec::kTargetKind != TargetKind::kNone) {
      write_loss(summary, softmax, log_probability(summary.target_logit));
    }
  }

  KILN_DEVICE void backward() const {
    static_assert(!RowTarget<Spec>::kMassIsSummed);
    const float* statistics = arguments_.saved_statistics + 2 * row_.number();
    write_gradient({scale_, statistics[0], statistics[1]}, target_.mass(0),
                   holds_target() ? read_target_logit() : 0);
    check_target();
  }

  KILN_DEVICE void write_loss(const Summary& summary, const Softmax& softmax,
                              float target_log_probability) const {
    if (arguments_.row_loss == nullptr) return;
    float loss = 0;
    float z_loss = 0;
    if (!index_.ignored()) {
      if constexpr (RowTarget<Spec>::kHasSpike)
        loss -= weighted(target_.spike(), target_log_probability);
      if constexpr (RowTarget<Spec>::kHasSpread) loss += summary.sums.cross_entropy();
      if constexpr (Spec::kZLoss) z_loss = arguments_.z_loss * softmax.lse() * softmax.lse();
      if (index_.bad()) loss = not_a_number();
    }
    if (Spec::kZLoss && arguments_.row_z_loss != nullptr) {
      arguments_.row_z_loss[row_.number()] = z_loss;
    } else {
      loss += z_loss;
    }
    arguments_.row_loss[row_.number()] = loss;
  }

  KILN_DEVICE void write_description(const Summary& summary, const Softmax& softmax) const {
    const i64 row = row_.number();
    const bool ignored = index_.ignored();
    if (arguments_.lse != nullptr) arguments_.lse[row] = softmax.lse();
    if (arguments_.statistics != nullptr) {
      arguments_.statistics[2 * row] = ignored ? 0 : softmax.max;
      arguments_.statistics[2 * row + 1] = ignored ? 0 : softmax.log_sum;
    }
    if constexpr (Spec::kEntropy) arguments_.entropy[row] = summary.sums.entropy();
    if constexpr (Spec::kArgmax) arguments_.argmax[row] = ignored ? -1 : summary.best.column();
    if constexpr (Spec::kRank) arguments_.rank[row] = summary.rank_of(summary.target_logit);
  }

  template <class LogProbability>
  KILN_DEVICE void write_top(Ranked entry, LogProbability log_probability) const {
    if (!active_ || Members::member() >= arguments_.top_k) return;
    const i64 place = row_.number() * arguments_.top_k + Members::member();
    arguments_.top_classes[place] = entry.column();
    arguments_.top_log_probs[place] = log_probability(entry.value());
  }

  // The gradient of z is p_factor * p - q_factor * q, formed in fp32 and rounded once.
  KILN_DEVICE void write_gradient(const Softmax& softmax, float mass, float target_logit) const {
    if (!active_) return;
    const float upstream =
        index_.bad() ? not_a_number() : row_.read(arguments_.grad_output) * scale_;
    wait_for_previous_kernel();  // It finds the divisors of a mean.
    if (index_.ignored()) return fill_with_zeros<Members>(gradient_, Spec::kColumns);

    const float q_factor = upstream / read(arguments_.loss_divisor);
    float p_factor = q_factor * mass;
    if constexpr (Spec::kZLoss) {
      p_factor +=
          upstream / read(arguments_.z_loss_divisor) * 2 * arguments_.z_loss * softmax.lse();
    }
    const auto write = [&]<int kCount>(const Chunk<kCount>& chunk, float spike = 0) {
      if (!chunk.present) return;
      const auto q = target_.template spread<kCount>(chunk.column);
      Slice::store(gradient_, chunk.column, Floats<kCount>::generate([&](int i) {
                     const float z = softcap_(chunk.values[i]);
                     float value = p_factor * softmax.probability(z) - spike;
                     if constexpr (RowTarget<Spec>::kHasSpread)
                       value = multiply_add(-q_factor, q[i], value);
                     return softcap_.backward(z, value);
                   }));
    };
    slice_.for_each(write);
    // Writing the target's entry again is cheaper than looking for it in every chunk.
    write(Chunk<1>{holds_target(), static_cast<int>(index_.value), {target_logit}},
          q_factor * target_.spike());
    if constexpr (Spec::kPadded)
      fill_with_zeros<Members>(gradient_ + classes(), Spec::kColumns - classes());
  }

  const Arguments& arguments_;
  bool active_;
  RowIndex row_;
  IndexTarget<Spec> index_;
  const Logit* logits_;
  Logit* gradient_;
  Slice slice_;
  RowTarget<Spec> target_;
  Softcap<Spec::kSoftcap> softcap_;
  float scale_;
};

}  // namespace kiln::device
