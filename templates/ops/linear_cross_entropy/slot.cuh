// Helpers for all the kernels here: maps from packed rows to slots, a slot's gradient factors, and
// single logits as dot products. arguments.h defines the terms.
#pragma once

#include "templates/common/lanes.cuh"
#include "templates/gemm/extent.cuh"
#include "templates/ops/linear_cross_entropy/arguments.h"
#include "templates/softmax/row_target.cuh"
#include "templates/softmax/softcap.cuh"

namespace kiln::device {

// Programmatic dependent launch. Each kernel needs the previous one's results from the start, so
// only its launch overlaps.
KILN_DEVICE void pdl_prologue() {
  pdl_launch_dependents();
  pdl_wait();
}

KILN_DEVICE bool is_shifted_out(const LinearArguments& arguments, u32 row) {
  return arguments.shift != 0 && row % arguments.sequence >= arguments.sequence - arguments.shift;
}

KILN_DEVICE RowIndex slot_of(const LinearArguments& arguments, u32 row, u32 position) {
  const u32 skipped = arguments.shift == 0 ? 0 : row / arguments.sequence * arguments.shift;
  return {arguments.slots.shape, (row - skipped) * arguments.positions + position};
}

// The row at `index` in the launch's block, which must be below block_rows.most.
KILN_DEVICE u32 row_in_block(const LinearArguments& arguments, int index) {
  return arguments.order == nullptr ? index : arguments.order[arguments.block_rows.first + index];
}

// Whether the GEMMs read the row at `index` in the launch's block, be it active or padding.
KILN_DEVICE bool is_multiplied(const LinearArguments& arguments, int index) {
  const Extent& rows = arguments.block_rows;
  return index / kDepthGranule * kDepthGranule < (arguments.pads_block ? rows.most : size_of(rows));
}

// Whether the block's entries hold a forward call's exponentials, so that its logits are not
// needed.
KILN_DEVICE bool reuses_kept(const LinearArguments& arguments) {
  return arguments.has_kept_block && arguments.state->reuses_kept;
}

// Gradient filtering permutes the classes in the GEMMs.
KILN_DEVICE int class_in_column(const LinearArguments& arguments, int column) {
  const u32* classes = arguments.filter.classes;
  return classes != nullptr ? static_cast<int>(classes[column]) : column;
}

// What multiplies a class's probability in its entry.
template <class Spec>
KILN_DEVICE float factor_of_p(const PackedRow& row, float log_p) {
  if constexpr (!Spec::kEntropyGradient) return row.p_factor;
  // p is 0 long before its logarithm is this low, and 0 times -inf would be NaN.
  return multiply_add(-row.log_factor, fmax(log_p, -256.0F), row.p_factor);
}

// A slot's target and the weight of its loss.
template <class Spec>
struct Slot {
  KILN_DEVICE Slot(const LinearArguments& all, const RowIndex& place)
      : arguments(all), row(place), index(all.slots, place) {}

  KILN_DEVICE RowTarget<Spec> target() const { return {arguments.slots, row, index}; }

  // Token scaling multiplies the loss by the target's probability, detached from the gradient.
  KILN_DEVICE static float token_scale(const SlotStatistics& statistics) {
    return Spec::kTokenScaling ? fast_exp2(statistics.target_log_probability * kLog2E) : 1;
  }

  // Fills in the gradient factors of `packed`, times `entry_scale`. Its target and scale must be
  // set.
  KILN_DEVICE void set_factors(PackedRow& packed, const SlotStatistics& statistics, float entropy,
                               float entry_scale) const {
    const CrossEntropyArguments& slots = arguments.slots;
    const float scale = index.bad() ? not_a_number() : packed.scale * entry_scale;
    const float upstream = scale * row.read(slots.grad_output) * token_scale(statistics);
    float beyond_mass = scale * row.read(arguments.grad_lse);
    if constexpr (Spec::kGivenGradient)
      beyond_mass -= scale * arguments.given_sums[row.number()].sum;
    if constexpr (Spec::kZLoss) {
      const float lse = multiply_add(statistics.reference, packed.scale, statistics.log_sum);
      beyond_mass += upstream / read(slots.z_loss_divisor) * 2 * slots.z_loss * lse;
    }
    if constexpr (Spec::kEntropyGradient) {
      packed.log_factor = scale * row.read(arguments.grad_entropy);
      beyond_mass -= packed.log_factor * entropy;
    }
    packed.reference = statistics.reference;
    packed.log_sum = statistics.log_sum;
    packed.q_factor = upstream / read(slots.loss_divisor);
    packed.p_factor = multiply_add(packed.q_factor, statistics.mass, beyond_mass);
    if constexpr (RowTarget<Spec>::kHasSpike) {
      if (packed.target >= 0) packed.target_entry = target_entry(packed, statistics, beyond_mass);
    }
  }

  // The same, from what the forward pass has written.
  KILN_DEVICE void set_factors_from_saved(PackedRow& packed) const {
    set_factors(packed, arguments.statistics[row.number()],
                Spec::kEntropyGradient ? arguments.slots.entropy[row.number()] : 0,
                kSame<typename Spec::Element, Half> ? arguments.state->entry_scale : 1);
  }

  const LinearArguments& arguments;
  RowIndex row;
  IndexTarget<Spec> index;

 private:
  // p - 1 comes from the log-probability, as p itself may have rounded to 1.
  KILN_DEVICE float target_entry(const PackedRow& packed, const SlotStatistics& statistics,
                                 float beyond_mass) const {
    const RowTarget<Spec> weights = target();
    const float log_p = statistics.target_log_probability;
    const float beyond_spike =
        multiply_add(packed.q_factor, statistics.mass - weights.spike(), beyond_mass);
    const float entry =
        weighted(fast_exp2(log_p * kLog2E), beyond_spike - weighted(packed.log_factor, log_p)) +
        packed.q_factor *
            (weights.spike() * exp_minus_one(log_p) - weights.template spread<1>(packed.target)[0]);
    return Softcap<Spec::kSoftcap>(arguments.slots.softcap).backward(packed.target_logit, entry);
  }
};

// kCount features of one class. A wider classifier is rounded to Element, as it is for the GEMMs.
template <class Spec, int kCount>
KILN_DEVICE Floats<kCount> load_weights(const LinearArguments& arguments, int column, int first) {
  const auto* weights = static_cast<const typename Spec::Classifier*>(arguments.classifier.data) +
                        column * arguments.classifier.stride;
  return Pack<typename Spec::Element, kCount>::round(load_floats<kCount>(weights + first)).unpack();
}

// The logit of one class, before softcap: a dot product by a whole warp. Every lane gets it.
template <class Spec>
KILN_DEVICE float single_logit(const LinearArguments& arguments,
                               const typename Spec::Element* input, int column) {
  constexpr int kVector = kWidestAccess / sizeof(typename Spec::Element);
  float sum = 0;
  for_each_vector<kVector, kWarpSize>(
      lane_index(), arguments.features, [&]<int kCount>(int first, Count<kCount>) {
        const Floats<kCount> x = load_floats<kCount>(input + first);
        const Floats<kCount> w = load_weights<Spec, kCount>(arguments, column, first);
        sum += x.generate([&](int i) { return x[i] * w[i]; }).sum();
      });
  return sum_lanes<kWarpSize>(sum) + (Spec::kBias ? arguments.bias[column] : 0);
}

}  // namespace kiln::device
