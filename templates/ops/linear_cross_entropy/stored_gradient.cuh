// Turns stored exponentials e into the operand of the gradient GEMMs, once their softmax
// denominator is known: later in a forward call, or in a backward call that was given them. Away
// from the target,
//
//   G = p * (p_factor - log_factor * ln p) - the smoothing's floor,   p = e / sum(e)
//
// A thread group takes each row. Usually G is e times one factor, and only the target's entry is
// written. For dW that factor is folded into the packed input, and for dX FinishInputGradient
// applies it. The floor can be left out, as its share of each gradient is an outer product.
// Otherwise the whole row is rewritten as G, in place.
#pragma once

#include "templates/common/thread_group.cuh"
#include "templates/ops/linear_cross_entropy/slot.cuh"
#include "templates/ops/linear_cross_entropy/summary.cuh"

namespace kiln::device {

template <class Spec>
class StoredGradient {
 public:
  using Arguments = LinearArguments;

  KILN_DEVICE static void run(const Arguments& arguments) {
    pdl_prologue();
    const int index = static_cast<int>(Group::index());
    if (index >= size_of(arguments.block_rows)) return;
    if (arguments.has_kept_block && !reuses_kept(arguments)) return;
    StoredGradient(arguments, index).finish();
  }

 private:
  using Element = typename Spec::Element;
  using Group = ThreadGroup<Spec::kThreads, Spec::kThreadsPerRow>;
  static constexpr int kVector = kWidestAccess / sizeof(Element);
  static constexpr bool kIsMultiple = !Spec::kEntropyGradient && !kSame<Element, Half>;

  KILN_DEVICE StoredGradient(const Arguments& arguments, int index)
      : arguments_(arguments),
        slot_(arguments, slot_of(arguments, row_in_block(arguments, index), 0)),
        index_(index),
        packed_(arguments.packed_rows[index]) {
    slot_.set_factors_from_saved(packed_);
  }

  KILN_DEVICE void finish() {
    const float inverse_sum = fast_exp2(-packed_.log_sum * kLog2E);
    packed_.row_factor = packed_.p_factor * inverse_sum;
    bool spends = Spec::kGivenGradient;
    if (arguments_.streams) {
      // The dX GEMM has consumed the entries already, and FinishInputGradient applies p_factor.
      packed_.row_factor = inverse_sum;
    } else if (kIsMultiple && (!Spec::kSmoothed || arguments_.classifier_sum != nullptr) &&
               packed_.reference == packed_.target_logit && is_safe()) {
      if constexpr (Spec::kSmoothed) leave_out_floor();
      if (Spec::kClassifierGradient && arguments_.has_fresh_input) scale_input();
    } else {
      write_gradient();
      packed_.row_factor = 1;
      spends = true;
    }
    // All have read the packed row, and rewritten the target's vector.
    Group::kSize > kWarpSize ? sync_block() : sync_warp();
    if (Group::member() != 0) return;
    if (spends && arguments_.has_kept_block) arguments_.kept->mark = 0;
    arguments_.packed_rows[index_] = packed_;
    const u32 column = packed_.target - arguments_.first_class;
    if (arguments_.streams || column >= static_cast<u32>(arguments_.block_classes)) return;
    Pack<Element, 1>::round({packed_.target_entry / packed_.row_factor})
        .store(static_cast<Element*>(arguments_.entries.data) + index_ * arguments_.entries.stride +
               column);
  }

  KILN_DEVICE float floor() const {
    if constexpr (!Spec::kSmoothed) return 0;
    return packed_.q_factor * arguments_.slots.label_smoothing /
           static_cast<float>(arguments_.slots.target_limit);
  }

  // The target's entry had it already.
  KILN_DEVICE void leave_out_floor() {
    packed_.floor = floor();
    packed_.floor_over_factor = packed_.floor / packed_.row_factor;
    packed_.target_entry +=
        packed_.floor * (Spec::kWeighted ? arguments_.class_weights[packed_.target] : 1);
  }

  // The scaled input must not underflow, nor an entry that is divided by the factor overflow.
  KILN_DEVICE bool is_safe() const {
    const float size = fmax(packed_.row_factor, -packed_.row_factor);
    float largest = fmax(packed_.target_entry, -packed_.target_entry) + fmax(floor(), -floor());
    if constexpr (Spec::kGivenGradient)
      largest += packed_.scale * arguments_.given_sums[slot_.row.number()].size;
    return size > 0x1p-90F && largest < size * 0x1p80F;
  }

  KILN_DEVICE void scale_input() const {
    Element* input = static_cast<Element*>(arguments_.packed_input.data) +
                     index_ * arguments_.packed_input.stride;
#pragma unroll 4
    for (int first = Group::member() * kVector; first < arguments_.features;
         first += Group::kSize * kVector) {
      const auto x = Pack<Element, kVector>::load(input + first).unpack();
      Pack<Element, kVector>::round(x.generate([&](int i) {
        return packed_.row_factor * x[i];
      })).store(input + first);
    }
  }

  KILN_DEVICE void write_gradient() const {
    const Softmax softmax{packed_.scale, packed_.reference, packed_.log_sum};
    const float floor = this->floor();
    const float* anchors =
        static_cast<const float*>(arguments_.anchors.data) + index_ * arguments_.anchors.stride;
    const u32 tile_columns =
        arguments_.has_kept_block ? arguments_.state->kept_tile_columns : arguments_.tile_columns;
    rewrite_entries<Element, Group>(
        arguments_, index_, [&](u32 first) { return anchors[first / tile_columns]; },
        [&](int first, float anchor, const Floats<kVector>& stored) {
          const float reference =
              reference_of_tile<Element>(anchor, packed_.target_logit, packed_.scale);
          const float to_p = softmax.probability(reference) / kStoredOne<Element>;
          const Floats<kVector> log_p = logarithms(softmax, anchor, reference, stored);
          constexpr bool kWeighted = Spec::kSmoothed && Spec::kWeighted;
          const auto weights = kWeighted ? load_floats<kVector>(arguments_.class_weights + first)
                                         : Floats<kVector>{};
          return stored.generate([&](int i) {
            return multiply_add(to_p * stored[i], factor_of_p<Spec>(packed_, log_p[i]),
                                kWeighted ? -floor * weights[i] : -floor);
          });
        });
  }

  // ln p. That of a rounded exponential is too coarse for a class whose p is near 1, where ln p and
  // the entropy cancel. But such a class is its tile's largest, and the anchor has its logit.
  KILN_DEVICE Floats<kVector> logarithms(const Softmax& softmax, float anchor, float reference,
                                         const Floats<kVector>& stored) const {
    if constexpr (!Spec::kEntropyGradient) return {};
    const float peak = fast_exp2((anchor - reference) * (packed_.scale * kLog2E));
    const float stored_peak = Pack<Element, 1>::round({kStoredOne<Element> * peak}).unpack()[0];
    return stored.generate([&](int i) {
      return stored[i] == stored_peak
                 ? softmax.log_probability(anchor)
                 : multiply_add(fast_log2(stored[i] * (1 / kStoredOne<Element>)), kLn2,
                                softmax.log_probability(reference));
    });
  }

  const Arguments& arguments_;
  Slot<Spec> slot_;
  int index_;
  PackedRow packed_;
};

}  // namespace kiln::device
