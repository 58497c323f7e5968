// Fused softmax cross entropy and its gradient, by online softmax, over logits [rows, classes]:
//
//   z = softcap(logits) / temperature,  p = softmax(z),  q = the target's weights (row_target.cuh)
//   loss = -sum(q * ln p) + z_loss * lse(z)^2
//   dz   = upstream * ((sum(q) + 2 * z_loss * lse(z)) * p - q)
//
// A thread group, from part of a warp to several blocks, takes each row. Pass 1 reduces the row and
// pass 2 writes its gradient. Between them the row stays in registers or shared memory if the plan
// found room, so each logit is read from DRAM once. A backward kernel is pass 2 alone, from saved
// statistics. For a shard of the classes, pass 1 ends by storing its summary. With kSums, the warp
// that finishes the last row totals the losses.
#pragma once

#include "templates/common/countdown.cuh"
#include "templates/ops/cross_entropy/totals.cuh"
#include "templates/softmax/given_classes.cuh"
#include "templates/softmax/row_outputs.cuh"
#include "templates/softmax/shard_summary.cuh"
#include "templates/softmax/slice_strips.cuh"
#include "templates/softmax/top_k.cuh"

namespace kiln::device {

template <class Spec>
class CrossEntropyRows {
 public:
  using Arguments = CrossEntropyArguments;

  KILN_DEVICE static void run(const Arguments& arguments) {
    pdl_launch_dependents();
    if constexpr (Spec::kFromStatistics) {
      CrossEntropyRows(arguments).backward();
    } else if constexpr (Spec::kSums) {
      const bool is_first_warp = block_index() == 0 && warp_index() == 0;
      if (arguments.shape.rows == 0 ? is_first_warp : forward_finishes_last(arguments))
        total_few_rows<Spec>(arguments);
    } else {
      const Reduction reduction;
      CrossEntropyRows(arguments).forward(reduction);
    }
  }

 private:
  using Logit = typename Spec::Logit;
  using Group = ThreadGroup<Spec::kThreads, Spec::kThreadsPerRow>;
  using Slice = RowSlice<Spec, Logit>;
  using Strips = SliceStrips<Spec, Logit>;
  using Summary = RowSummary<Spec>;
  using Reduction = GroupReduction<Group, Summary>;

  KILN_DEVICE static bool forward_finishes_last(const Arguments& arguments) {
    const Reduction reduction;
    const CrossEntropyRows row(arguments);
    Countdown countdown(row.leads() ? arguments.finished_rows : nullptr);
    row.forward(reduction);
    const bool is_last = countdown.arrive(arguments.shape.rows);
    sync_warp();  // Orders the whole warp's reads after the leader's acquire.
    return ballot(is_last) != 0;
  }

  // Groups past the last row still take part in their warp's shuffles, with an empty slice.
  KILN_DEVICE explicit CrossEntropyRows(const Arguments& arguments)
      : arguments_(arguments),
        active_(Group::kPerBlock == 1 || Group::index() < arguments.shape.rows),
        row_(arguments.shape, active_ ? Group::index() : 0),
        index_(arguments, row_),
        logits_(row_.in<const Logit>(arguments.logits)),
        gradient_(Spec::kGradient ? row_.in<Logit>(arguments.grad_logits) : nullptr),
        slice_(logits_, Spec::kGradient ? gradient_ : logits_, needs_logits() ? classes() : 0,
               arguments.logit_stride),
        target_(arguments, row_, index_),
        softcap_(arguments.softcap),
        scale_(inverse_temperature<Spec>(arguments, row_, leads() && !index_.ignored())) {}

  KILN_DEVICE int classes() const { return arguments_.valid_classes; }
  KILN_DEVICE float logit(int column) const {
    return to_float(logits_[Spec::kStrided ? column * arguments_.logit_stride : column]);
  }
  KILN_DEVICE bool leads() const { return active_ && Group::member() == 0; }

  KILN_DEVICE bool holds_target() const {
    return index_.column() >= 0 && slice_.holds(index_.column());
  }

  // Skipping an ignored row makes the loads wait for the target, which pays only with many rows.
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
    return index_.column() >= 0 ? logit(index_.column()) : 0;
  }

  KILN_DEVICE void check_target() const {
    if (leads() && index_.bad())
      report_fault(arguments_.fault, FaultKind::kTarget, row_, index_.value);
  }

  // The given classes' logits are parked in the output until the row's softmax is known. So there
  // can be any number of them, and the gradient can overwrite the row meanwhile. Each thread visits
  // the same ones every time.
  template <class Visit>
  KILN_DEVICE void for_each_given(Visit visit) const {
    if (!Spec::kGivenClasses || !active_) return;
    float* logits = Spec::kSummarisesShard
                        ? ShardSummary<Spec>(arguments_, row_).given()
                        : arguments_.given_log_probs + row_.number() * arguments_.given_count;
#pragma unroll 1
    for (int i = Group::member(); i < arguments_.given_count; i += Group::kSize)
      visit(i, logits[i]);
  }

  KILN_DEVICE void forward(const Reduction& reduction) const {
    // Single logits are read before the reduction, after which a gradient may overwrite them.
    Summary summary{decltype(Summary::sums)(scale_), read_target_logit()};
    for_each_given([&](int place, float& logit) {
      logit = given_logit<Spec>(arguments_, row_, place, true,
                                [&](int column) { return this->logit(column); });
    });

    if (active_) target_.template prefetch<Group>(classes());
    Strips strips(slice_);
    const auto preview = [&](float max) {
      summary.sums.expect(softcap_(max));
      if constexpr (Spec::kTopK) strips.note(max);
    };
    slice_.for_each(preview, [&]<int kCount>(const Chunk<kCount>& chunk) {
      const auto q =
          chunk.present ? target_.template spread<kCount>(chunk.column) : Floats<kCount>{};
      summary.sums.add(softcap_(chunk.values), q);
      summary.rank(chunk);
    });
    summary = reduction.finish(summary);
    if constexpr (Spec::kSummarisesShard) {
      write_shard(summary, strips);
    } else {
      write_outputs(summary, strips);
    }
    check_target();
  }

  KILN_DEVICE void write_shard(const Summary& summary, const Strips& strips) const {
    const ShardSummary<Spec> shard(arguments_, row_);
    if constexpr (Spec::kTopK) {
      TopK<Group>(arguments_.top_k, strips).for_each([&](int place, Ranked entry) {
        if (active_) shard.store_top(place, entry);
      });
    }
    if (leads()) shard.store(summary);
  }

  KILN_DEVICE void write_outputs(const Summary& summary, const Strips& strips) const {
    const RowOutputs<Spec> outputs(arguments_, row_, summary);
    if constexpr (Spec::kTopK) {
      TopK<Group>(arguments_.top_k, strips).for_each([&](int place, Ranked entry) {
        if (active_) outputs.write_top(place, entry);
      });
    }
    if constexpr (Spec::kGradient)
      write_gradient(outputs.softmax(), target_.mass(summary.sums.mass()), summary.target_logit);
    for_each_given([&](int place, float logit) { outputs.write_given(place, logit); });
    if (leads()) outputs.write(index_, target_);
  }

  KILN_DEVICE void backward() const {
    constexpr bool kMassIsSaved = Spec::kStatisticsWidth > 2;
    static_assert(kMassIsSaved || !RowTarget<Spec>::kMassIsSummed);
    const float* statistics = arguments_.saved_statistics + Spec::kStatisticsWidth * row_.number();
    write_gradient({scale_, statistics[0], statistics[1]},
                   kMassIsSaved ? statistics[2] : target_.mass(0),
                   holds_target() ? read_target_logit() : 0);
    check_target();
  }

  // The gradient of z is p_factor * p - q_factor * q, formed in fp32 and rounded once.
  KILN_DEVICE void write_gradient(const Softmax& softmax, float mass, float target_logit) const {
    if (!active_) return;
    const float upstream =
        index_.bad() ? not_a_number() : row_.read(arguments_.grad_output) * scale_;
    pdl_wait();  // The previous kernel computes the divisors of a mean.
    if (index_.ignored()) return zero_gradient_from(0);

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
                   }),
                   arguments_.gradient_stride);
    };
    slice_.for_each(write);
    // Writing the target's entry again is cheaper than looking for it in every chunk.
    write(Chunk<1>{holds_target(), index_.column(), {target_logit}}, q_factor * target_.spike());
    if constexpr (Spec::kPadded) zero_gradient_from(classes());
  }

  KILN_DEVICE void zero_gradient_from(int first) const {
    if constexpr (Spec::kStrided) {
      for (int column = first; column < arguments_.columns; ++column)
        gradient_[column * arguments_.gradient_stride] = {};
    } else {
      fill_with_zeros<Group>(gradient_ + first, arguments_.columns - first);
    }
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
